//! SeaweedFS, and curl as a client of it that shares no code with Tollbook's.

use serde_json::json;

use super::{listening, port};
use crate::support::{Running, Site, eventually};

pub(crate) struct Seaweed {
    pub process: Running,
    endpoint: String,
    secret: String,
    site: Site,
}

impl Seaweed {
    pub(crate) fn start() -> Self {
        let (site, s3) = (Site::empty(), port());
        let secret = tollbook_ledger::Hash(tollbook_ledger::random_bytes().unwrap()).to_hex();
        let identity = json!({"name": "tester", "credentials": [{"accessKey": "tester", "secretKey": secret}], "actions": ["Admin"]});
        site.write("identities.json", json!({"identities": [identity]}).to_string());
        let mut command = site.command("weed");
        command.args([
            "server",
            "-dir=.",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-master.telemetry=false",
            "-master.volumeSizeLimitMB=64",
        ]);
        command.args([
            "-volume.max=100",
            // By default it takes no write unless a hundredth of the disk is free.
            "-volume.minFreeSpace=100MiB",
            "-s3",
            "-s3.config=identities.json",
            "-s3.port.iceberg=0",
            "-master.electionTimeout=1s",
        ]);
        command.args(["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]);
        for (part, port) in [("master", port()), ("volume", port()), ("filer", port()), ("s3", s3)] {
            command.args([format!("-{part}.port={port}"), format!("-{part}.port.grpc={}", port + 1)]);
        }
        Self {
            process: listening(&site, &mut command, "weed.log", s3),
            endpoint: format!("http://127.0.0.1:{s3}"),
            secret,
            site,
        }
    }

    /// Explicit credentials, so that no client asks a metadata service for some.
    pub(crate) fn variables(&self) -> Vec<(&'static str, String)> {
        let variables = [
            ("AWS_ENDPOINT", self.endpoint.as_str()),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_ACCESS_KEY_ID", "tester"),
            ("AWS_SECRET_ACCESS_KEY", &self.secret),
            ("AWS_DEFAULT_REGION", "us-east-1"),
        ];
        variables.map(|(name, value)| (name, value.to_owned())).into()
    }

    pub(crate) fn create(&self, bucket: &str, headers: &[&str]) {
        eventually("a bucket", || (self.request("PUT", bucket, headers, b"").0 == 200).then_some(()));
        // The volume server joins some time after the rest.
        eventually("a write", || {
            (self.request("PUT", &format!("{bucket}/probe"), &[], &[0; 5000]).0 == 200).then_some(())
        });
    }

    /// Gives the status and the body.
    pub(super) fn request(&self, method: &str, path: &str, headers: &[&str], body: &[u8]) -> (u16, Vec<u8>) {
        self.site.write("request", body);
        self.site.write("reply", "");
        let mut curl = self.site.command("curl");
        curl.args([
            "-s",
            "--noproxy",
            "*",
            "-X",
            method,
            "-o",
            "reply",
            "-w",
            "%{http_code}",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
        ]);
        curl.args(["-u", &format!("tester:{}", self.secret), "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
        curl.args(headers.iter().flat_map(|header| ["-H", header])).arg(format!("{}/{path}", self.endpoint));
        if !body.is_empty() {
            curl.args(["-H", "Content-Type: application/octet-stream", "--data-binary", "@request"]);
        }
        let status = String::from_utf8(curl.output().unwrap().stdout).unwrap().parse().unwrap();
        (status, std::fs::read(self.site.path("reply")).unwrap())
    }

    /// Each object of a bucket that ends in `suffix`, as the path of its current version.
    pub(super) fn keys(&self, bucket: &str, suffix: &str) -> Vec<String> {
        let listing = String::from_utf8(self.request("GET", bucket, &[], b"").1).unwrap();
        elements(&listing, "Key").filter(|key| key.ends_with(suffix)).map(|key| format!("{bucket}/{key}")).collect()
    }

    /// Whether any version of any object holds `text`, also compressed.
    pub(super) fn stores(&self, bucket: &str, text: &str) -> bool {
        let (listing, copy) = (
            String::from_utf8(self.request("GET", &format!("{bucket}?versions="), &[], b"").1).unwrap(),
            Site::empty(),
        );
        let versions: Vec<_> = listing.split("<Version>").skip(1).collect();
        assert!(!versions.is_empty(), "{listing}");
        for (number, version) in versions.iter().enumerate() {
            let [key, id] = ["Key", "VersionId"].map(|name| elements(version, name).next().unwrap());
            let (status, bytes) = self.request("GET", &format!("{bucket}/{key}?versionId={id}"), &[], b"");
            assert_eq!(status, 200, "{key}");
            copy.write(&format!("data/{number}"), bytes);
        }
        copy.stores(text)
    }

    pub(super) fn change_a_byte(&self, path: &str) {
        let (_, mut bytes) = self.request("GET", path, &[], b"");
        let at = bytes.len() / 2;
        bytes[at] ^= 1;
        assert_eq!(self.request("PUT", path, &[], &bytes).0, 200);
    }
}

fn elements<'x>(xml: &'x str, name: &str) -> impl Iterator<Item = &'x str> {
    xml.split(&format!("<{name}>")).skip(1).map(|rest| rest.split('<').next().unwrap()).collect::<Vec<_>>().into_iter()
}
