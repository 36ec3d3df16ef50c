//! Credentials known by their names, and env files.

use data_encoding::{BASE32_NOPAD, BASE64, BASE64URL_NOPAD, HEXLOWER};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tollbook_secrets::{FingerprintKey, Formats, Masked, Scanner, Syntax, ValueClass, measured_markers};

static SCANNER: std::sync::LazyLock<Scanner> = std::sync::LazyLock::new(|| {
    Scanner::new(FingerprintKey::new([7; 32]), Formats::load("").unwrap(), Vec::new()).unwrap()
});

fn random_bytes(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    blake3::Hasher::new().finalize_xof().fill(&mut bytes);
    bytes
}

fn random(len: usize) -> String {
    BASE64.encode(&random_bytes(len * 2)).chars().filter(char::is_ascii_alphanumeric).take(len).collect()
}

fn percent(text: &str) -> String {
    text.bytes()
        .map(|it| if it.is_ascii_alphanumeric() { char::from(it).into() } else { format!("%{it:02X}") })
        .collect()
}

fn masked(syntax: Syntax, text: &str) -> String {
    Masked::new(text, &SCANNER.scan_as(syntax, text, None), usize::MAX).text.into_owned()
}

/// With each marker as `█`.
fn blanked(syntax: Syntax, text: &str) -> String {
    regex::Regex::new(r"\[masked:[^\]]*\]").unwrap().replace_all(&masked(syntax, text), "█").into_owned()
}

/// Exactly what stands between `«` and `»` is masked. `@@` is a random word.
#[track_caller]
fn masks(syntax: Syntax, cases: &[&str]) {
    let marked = regex::Regex::new("«[^»]*»").unwrap();
    let wrong = cases.iter().map(|case| case.replace("@@", &random(32))).filter_map(|case| {
        let got = blanked(syntax, &case.replace(['«', '»'], ""));
        (got != marked.replace_all(&case, "█")).then(|| format!("{case}  gave  {got}"))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_parameter_is_masked_in_any_spelling_of_its_name() {
    let names = "password PASSWORD passwd pwd pass db_pass user%5Bpassword%5D user[password] pass%77ord password2 \
                 password_confirmation api_key apiKey APIKEY api-key x-api-key dd-api-key Subscription-Key access_token accessToken \
                 refresh_token id_token private_token token auth client_secret clientSecret secret X-Amz-Signature \
                 X-Amz-Security-Token X-Goog-Signature Signature sig PHPSESSID sessionid";
    for name in names.split(' ') {
        masks(Syntax::Query, &[&format!("a=1&{name}=«h%26n+t;r'2»&z=2"), &format!("{name}=«x»")]);
    }
    masks(
        Syntax::Query,
        &["h=Authorization%3A+Bearer+«a1»&z=1", "cmd=mysql+--password+«a1»&z=1", "q=password+%3D+«a1»"],
    );
    masks(
        Syntax::Query,
        &["key=«@@»", "code=«@@»&state=abc", "next=%2Fa%3Ftoken%3D«abc»&z=1", "q=%7B%22password%22%3A+%22«a+b»%22%7D"],
    );
    masks(
        Syntax::Path,
        &["/a;jsessionid=«1A2B.node1»/b", "/a;JSESSIONID=«1A2B»;v=1", "/v1/apikey/«@@»/list", "/x/token=«abc»/y"],
    );
}

#[test]
fn flags_assignments_headers_and_json_are_masked() {
    masks(
        Syntax::Text,
        &[
            "psql --password «hunter2» -h db",
            "tool --db-password=«a;b&c!» --verbose",
            "tool --api-key '«a b»' x",
            "tool -token \"«a\\\"b»\" x",
            "PGPASSWORD=«hunter2» psql",
            "export AWS_SECRET_ACCESS_KEY=«ab/c+d»; make",
            "docker run -e MYSQL_PWD=«x1» -e TOKEN_GITHUB=«@@» image",
            "java -Dspring.datasource.password=«x1» -jar a.jar",
            "sh -c 'TOKEN=«abc»&&make'",
            "curl -d 'user=a&password=«b»&c=d' https://a.test/?api_key=«k»&x",
            "curl -H 'Cookie: «a=1; b=2»' https://a.test/",
            "curl -H Cookie: «a=1; b=2» https://a.test/",
            "curl -b '«sid=1; b=2»' https://a.test/",
            "curl -H \"X-Api-Key: «abcdef»\" -H PRIVATE-TOKEN:«abc» https://a.test/",
            "curl -H 'Authorization: ApiKey «abc»' https://a.test/",
            "mysql -u root -p«hunter2» shop",
            "sshpass -p «hunter2» ssh -p 22 host",
            "docker login -u me -p «hunter2» r.test",
            "redis-cli -a «hunter2» ping",
            "aws configure set aws_secret_access_key «abc»",
            "echo machine a.test login me password «hunter2» > .netrc",
            "psql -c \"ALTER USER a PASSWORD '«a b»'\"",
            "Server=db;Pwd=«a1»;AccountKey=«ab/c==»;Database=x",
            "[default]\naws_secret_access_key = «abc»\nregion = x",
            "db:\n  password: «hunter»\n",
            "<password>«a b»</password>",
            r#"{"cookie":"«a=1; b=2»","x-api-key":"«abc»","n":1}"#,
            r#"{"h":{"Set-Cookie":["«a=1»","«b=2»"]},"cookies":{"sid":"«1a»"}}"#,
            r#"{"h":[{"name":"X-Auth-Token","value":"«abc»"}],"argv":["x","--password","«a b»"]}"#,
            r#"{"c":"x --password \"«a b»\" y","j":"{\"secret\":\"«s»\"}","e":"PASSWORD=«a»\nB=1"}"#,
            "git clone https://«@@»:«word»@a.test/r https://«@@»@a.test/r",
            "curl -u «@@»: https://a.test/",
            "GITHUB_PAT=«@@» PASSWORD_ADMIN=«a1» OPENAI_KEY=«a1» redis-server --requirepass «a1» --creds «bob:a1»",
            "curl -x bob:«a1»@proxy:3128; app root:«a1»@tcp(db)/x; sqlplus scott/«a1@db»",
            r#"{"argv":["mysql","-p«a1»"],"args":["docker","login","-p","«a1»"]}"#,
            r#"{"env":[{"value":"«a1»","name":"DB_PASSWORD"},{"ParameterKey":"Password","ParameterValue":"«a1»"}]}"#,
            "env:\n- name: DB_PASSWORD\n  value: «a1»\n- password: «a1»",
            "gh secret set DB_PASSWORD --body «a1»; aws ssm put-parameter --name /db/password --value «a1»",
            "pulumi config set --secret dbPassword «a1»; set -x API_TOKEN «a1»",
            "define('DB_PASSWORD', '«a1»'); password := \"«a1»\"; password: str = '«a1»'",
            "curl --data-urlencode \"password=«a b c»\" a.test; sh -c \"TOKEN=«a1» make\"; x --password «-a1b2c3d4»",
            "password: «correct horse»\nsecret: |\n  «one\n  two»\nname: x",
            "echo «a1» | docker login --password-stdin; echo 'bob:«a1»' | chpasswd",
            "redis-cli AUTH «a1»; vault login «a1»; htpasswd -b file bob «a1»; http -a bob:«a1» a.test",
            "npm config set //r.test/:_authToken «a1»; rclone config create r s3 secret_access_key «@@»",
            r#"{"a":["docker","login","-p","«a1»"],"b":{"key":"password","value":{"stringValue":"«a1»"}}}"#,
            r#"{"y":"password: «correct horse»\nname: x"}"#,
            "ssh-keygen -N «a1» -f key; az keyvault secret set --name a --value «a1»",
            "CREATE USER a IDENTIFIED BY '«a b»'",
        ],
    );
    masks(Syntax::Userinfo, &["«@@»:word", "«@@»", "«tokenlike»:x-oauth-basic", "administrator:word"]);
    let extra: serde_json::Value = serde_json::from_str(&masked(Syntax::Text, r#"{"password":1234,"n":1}"#)).unwrap();
    assert!(extra["password"].as_str().unwrap().starts_with("[masked:password:") && extra["n"] == 1);
}

#[test]
fn what_only_resembles_a_credential_stays_readable() {
    masks(
        Syntax::Query,
        &[
            "pageToken=@@&next_token=@@&%24skiptoken=@@&continuation-token=@@&NextRowKey=@@",
            "key=reports/2026/summary.csv&code=US&author=me&bypass=1&design=flat&max_tokens=100&token_type=bearer",
            "token_id=@@&password=&has_password=true",
        ],
    );
    masks(
        Syntax::Text,
        &[
            "docker login --password-stdin --token-file /run/t; pg_dump --no-password shop",
            "PWD=/work TOKEN=$GITHUB_TOKEN SECRET=${A_B} PASSWORD=$(cat /run/p) make",
            "grep \"password=\" config.ini; echo \"done\"",
            "curl -F secret=@/root/.ssh/id_rsa a.test; play --private-key ~/.ssh/prod.pem --load-cookies jar.txt",
            "aws s3api put-object --key dumps/2026-03-02/db8f3a91c2.tar.gz; gcloud secrets versions access 1 --secret=db",
            "pip install google-auth==2.29.0; docker run --name mysql -p3306:3306 db:8@sha256:12ab",
            "mkdir -p out && ssh -p 22 host && mysql -p shop && curl -b jar.txt a.test",
            "bad token: expected a number at http://token:8080/v1/secrets/database",
            "cat > .env <<EOF\nDB_HOST=db\nDB_URL=http://db/a%20b\nEOF",
            r#"{"session_id":"3f2b8c1e-77aa-4c15-90c7-1038c28e989d","signature":"Possible port scan","tokens":12}"#,
        ],
    );
}

#[test]
fn a_vendors_token_under_a_name_keeps_its_own_kind_and_what_is_beside_it_is_masked_too() {
    let token = format!("ghp_{}", random(36));
    let kinds = |text: String| -> Vec<_> {
        SCANNER.scan_as(Syntax::Query, &text, None).into_iter().map(|it| it.kind).collect()
    };
    assert_eq!(kinds(format!("access_token={token}")), ["github_token"]);
    assert_eq!(kinds(format!("access_token={token}.more")), ["github_token", "token"]);
}

#[test]
fn a_marker_gives_the_size_and_class_of_its_value() {
    let shape = |value: &str| measured_markers(&masked(Syntax::Query, &format!("token={value}"))).next().unwrap().1;
    let data = shape(&BASE64URL_NOPAD.encode(&random_bytes(1024)));
    assert_eq!((data.look, data.characters, data.bytes), (ValueClass::Opaque, 1366, 1024));
    assert_eq!(shape("3f2b8c1e-77aa-4c15-90c7-1038c28e989d").look, ValueClass::Plain);
    assert_eq!(shape(&BASE64URL_NOPAD.encode(br#"{"after":"item-1234"}"#)).look, ValueClass::Json);
    assert_eq!(measured_markers(&masked(Syntax::Query, "a=[masked:token:0:word,9-chars,1-bytes]")).count(), 0);
}

#[test]
fn an_encoded_env_file_is_masked_whole_with_one_fingerprint() {
    for file in [
        "DB_HOST=db\nDB_USER=app?>~\n",
        "# größe: a=b\r\nexport URL=https://a.test/?a=1&b=2\r\n\r\nMODE=\"a b\"\r\n# end",
        "host=db\nuser=app\ndb_password=hunter2",
        "declare -x HOST=\"db\"\ndeclare -x USER=\"app\"\n",
        "DB_HOST = db\nDB_PASSWORD = hunter2",
        "HOME=/root\0PATH=/bin\0",
    ] {
        let bytes = file.as_bytes();
        let encodings = [
            percent(file),
            percent(&percent(file)),
            BASE64.encode(bytes),
            percent(&BASE64.encode(bytes)),
            HEXLOWER.encode(bytes),
            BASE32_NOPAD.encode(bytes),
        ];
        let mut markers = Vec::new();
        for value in encodings {
            masks(Syntax::Query, &[&format!("a=1&d=«{value}»&z=2")]);
            masks(Syntax::Text, &[&format!("curl 'https://a.test/p?d=«{value}»' -o out")]);
            markers.push(masked(Syntax::Query, &format!("d={value}")));
        }
        assert!(markers[0].starts_with("d=[masked:env_file:"), "{}", markers[0]);
        markers.dedup();
        assert!(markers.len() == 1 || file.contains('\0'), "{markers:?}");
    }
}

#[test]
fn a_flood_of_names_makes_a_bounded_number_of_markers_and_hides_no_data() {
    let text = format!("{}d={}&pw=a", "pw=a&".repeat(10_000), random(4000));
    let masked = masked(Syntax::Query, &text);
    let bytes: usize = measured_markers(&masked).map(|(_, shape)| shape.bytes).sum();
    assert!(masked.len() < 20_000 && bytes >= 750, "{} {bytes}", masked.len());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn hits_lie_on_characters_and_in_order_in_any_text(
        text in r#"(token|Cookie|password|key|--|-p|mysql|curl -b|://|A_B=|%0A|%22|%C3|%3D|\\n|QV9CPTEKQ19EPTIK|cGFzc3dvcmQ9YWJj|[ =:;&"'\\/@\[\]{},<>$\né0a]){0,24}"#,
    ) {
        for syntax in [Syntax::Text, Syntax::Path, Syntax::Query, Syntax::Userinfo] {
            let hits = SCANNER.scan_as(syntax, &text, None);
            prop_assert!(hits.iter().all(|hit| text.get(hit.range.clone()).is_some_and(|it| !it.is_empty())));
            prop_assert!(hits.is_sorted_by_key(|hit| hit.range.start));
        }
    }

    #[test]
    fn masked_json_is_still_json(values in prop::collection::vec(r#"(token|Cookie|password|--|[ =:;&"'\\\[\]{},\n0a]){0,8}"#, 4)) {
        let json = serde_json::json!({&values[0]: values[1], "b": [values[2], {"password": values[3]}]}).to_string();
        let masked = masked(Syntax::Text, &json);
        prop_assert!(serde_json::from_str::<serde_json::Value>(&masked).is_ok(), "{json} gave {masked}");
    }
}
