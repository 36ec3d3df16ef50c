//! The values that protocols put in URLs. Each is recognised by its structure and length, wherever it is sent.

use data_encoding::BASE64;
use tollbook_secrets::{content, measured_markers, percent_decoded, without_markers};

use super::{Request, data_part};
use crate::simple::parameters;

/// A reply this large is a download, and a hash in its path is the address of the content.
const DOWNLOAD_BYTES: i64 = 2048;
/// An OCSP request for one certificate, with SHA-256 hashes and a serial number of 20 bytes, all percent-encoded.
const MAX_OCSP_CHARS: usize = 3 * 172;
const DER_SEQUENCE: u8 = 0x30;

const REVISION_WORDS: [&str; 8] = ["sha", "ref", "commit", "rev", "hash", "oid", "base", "head"];
const HASH_FOLDERS: [&str; 12] = [
    "commit",
    "commits",
    "blob",
    "blobs",
    "tree",
    "trees",
    "raw",
    "archive",
    "objects",
    "sha256",
    "manifests",
    "statuses",
];
const UPLOAD_HANDLES: [&str; 4] = ["uploadid", "upload_id", "_state", "blockid"];

/// A way of presigning a URL: the parameters that it requires, and those that it accounts for, with their longest lengths.
struct Scheme {
    needs: &'static [&'static str],
    explains: &'static [(&'static str, usize)],
}

const SCHEMES: [Scheme; 6] = [
    Scheme {
        needs: &["x-amz-algorithm", "x-amz-date", "x-amz-signature"],
        explains: &[("x-amz-signature", 64), ("x-amz-credential", 160), ("x-amz-security-token", 2600)],
    },
    Scheme {
        needs: &["x-goog-algorithm", "x-goog-date", "x-goog-signature"],
        explains: &[("x-goog-signature", 512), ("x-goog-credential", 200)],
    },
    // S3's older signatures, Google's, and CloudFront's.
    Scheme { needs: &["expires", "signature"], explains: &[("signature", 400), ("x-amz-security-token", 2600)] },
    Scheme { needs: &["policy", "signature", "key-pair-id"], explains: &[("signature", 400), ("policy", 1000)] },
    // Azure's shared access signatures.
    Scheme { needs: &["sv", "sig"], explains: &[("sig", 64)] },
    Scheme {
        needs: &["client_id", "response_type"],
        explains: &[("state", 128), ("nonce", 128), ("code_challenge", 128)],
    },
];

impl Request<'_> {
    /// Whether a protocol accounts for this parameter. `name` is in lower case.
    pub(super) fn explains(&self, name: &str, value: &str) -> bool {
        let has = |wanted: &&str| parameters(self.query).take(64).any(|(name, _)| name.eq_ignore_ascii_case(wanted));
        let fits = |scheme: &Scheme| {
            scheme.explains.iter().any(|(own, longest)| *own == name && length_of(value) <= *longest)
                && scheme.needs.iter().all(has)
        };
        let is_write = matches!(self.method, "PUT" | "POST" | "PATCH" | "DELETE");
        content::is_number(value)
            || SCHEMES.iter().any(fits)
            || (is_write && UPLOAD_HANDLES.contains(&name) && length_of(value) <= 1024)
            || (is_hex(value)
                && matches!(value.len(), 40 | 64)
                && REVISION_WORDS.iter().any(|word| name.contains(word)))
            || is_labelled_digest(value)
    }

    pub(super) fn is_content_address(&self, previous: &str, segment: &str) -> bool {
        let stem = segment.split('.').next().unwrap_or_default();
        // Updates and build outputs are named by a word or a number, and then their hash.
        let hash = stem.rsplit_once(['_', '-']).filter(|(name, _)| data_part(name).is_none()).map_or(stem, |it| it.1);
        let names_a_file = self.path.rsplit('/').next().is_some_and(|last| last != segment && last.contains('.'));
        let in_context = HASH_FOLDERS.contains(&previous) || names_a_file || self.reply_bytes >= Some(DOWNLOAD_BYTES);
        // Stores that fan out by a hash's first digits leave 60 or 62 of its 64, or 38 of its 40.
        is_labelled_digest(segment)
            || (is_hex(hash) && in_context && matches!(hash.len(), 32 | 38 | 40 | 56 | 60 | 62 | 64 | 128))
    }
}

/// The path without the OCSP request that it ends with, if it has one. Clients do not always escape its slashes.
pub(super) fn without_ocsp_request(path: &str) -> &str {
    let mut starts = path.match_indices('/').map(|(slash, _)| slash + 1);
    starts.find(|start| is_ocsp_request(&path[*start..])).map_or(path, |start| &path[..start])
}

/// RFC 6960, A.1: the base64 of five nested sequences, of which the innermost starts with a hash algorithm.
fn is_ocsp_request(text: &str) -> bool {
    if !text.starts_with('M') || text.len() > MAX_OCSP_CHARS {
        return false;
    }
    let Ok(der) = BASE64.decode(percent_decoded(text).as_bytes()) else { return false };
    let certificate_id = (0..5).try_fold(der.as_slice(), |outer, _| match outer {
        [DER_SEQUENCE, length @ ..0x80, inner @ ..] if usize::from(*length) <= inner.len() => Some(inner),
        _ => None,
    });
    matches!(certificate_id, Some([DER_SEQUENCE, ..])) && der.len() == usize::from(der[1]) + 2
}

/// The length of a value as it was sent, percent-decoded.
fn length_of(value: &str) -> usize {
    let masked: usize = measured_markers(value).map(|(_, shape)| shape.characters).sum();
    masked + percent_decoded(&without_markers(value)).len()
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// `sha256:…` as registries write it, or `sha512-…` as subresource integrity does.
fn is_labelled_digest(text: &str) -> bool {
    text.starts_with("sha")
        && match percent_decoded(text).split_once([':', '-']) {
            Some(("sha1", digest)) => matches!(digest.len(), 28 | 40),
            Some(("sha256", digest)) => matches!(digest.len(), 44 | 64),
            Some(("sha384" | "sha512", digest)) => matches!(digest.len(), 64 | 88 | 128),
            _ => false,
        }
}
