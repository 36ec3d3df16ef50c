//! What a request's headers say about its sender: the credential that authenticates it, and the agent's conversation.

use std::borrow::Cow;

use data_encoding::BASE64;
use tollbook_schemas::Event;
use tollbook_secrets::Scanner;

/// Headers that hold a credential, in order of precedence.
const CREDENTIAL_HEADERS: [&str; 6] =
    ["authorization", "x-api-key", "api-key", "x-goog-api-key", "private-token", "x-auth-token"];
/// Claude Code's header, and Codex's. Gemini CLI sends none.
const CONVERSATION_HEADERS: [&str; 2] = ["x-claude-code-session-id", "thread-id"];

/// Fills `auth_fingerprint` and `conversation_id` from the names and values of a request's headers.
pub fn identify_sender<'h>(
    scanner: &Scanner,
    event: &mut Event,
    headers: impl Iterator<Item = (&'h str, &'h str)> + Clone,
) {
    let value_of = |wanted: &str| {
        let mut values = headers.clone().filter(|(name, _)| name.eq_ignore_ascii_case(wanted));
        values.find_map(|(_, value)| Some(value.trim()).filter(|value| !value.is_empty()))
    };
    if let Some(value) = CREDENTIAL_HEADERS.into_iter().find_map(value_of) {
        event.auth_fingerprint = Some(scanner.key().fingerprint(&credential_in(value)).into());
    }
    // Only a UUID is kept, so that the header cannot put other text into the ledger.
    if let Some(id) = CONVERSATION_HEADERS.into_iter().filter_map(value_of).find(|id| is_uuid(id)) {
        event.conversation_id.get_or_insert_with(|| id.to_owned().into());
    }
}

/// The credential without its scheme, so that its fingerprint is the one that it has anywhere else.
fn credential_in(value: &str) -> Cow<'_, [u8]> {
    let (scheme, rest) = value.split_once(' ').map_or(("", value), |(scheme, rest)| (scheme, rest.trim_start()));
    if scheme.eq_ignore_ascii_case("basic")
        && let Ok(pair) = BASE64.decode(rest.as_bytes())
        && let Some(colon) = memchr::memchr(b':', &pair)
    {
        // Some services take the token as the user name.
        let (user, password) = (&pair[..colon], &pair[colon + 1..]);
        return if matches!(password, b"" | b"x-oauth-basic") { user } else { password }.to_vec().into();
    }
    // An AWS signature changes with each request, and its key's id does not.
    let key_id = rest.strip_prefix("Credential=").and_then(|scope| scope.split('/').next());
    key_id.unwrap_or(rest).as_bytes().into()
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && text.bytes().all(|it| it == b'-' || it.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_the_same_under_every_scheme() {
        let basic = |pair: &str| format!("Basic {}", BASE64.encode(pair.as_bytes()));
        let signed = "AWS4-HMAC-SHA256 Credential=key/20260202/eu-west-1/s3/aws4_request, Signature=00";
        for value in ["key", "Bearer key", "token  key", &basic("me:key"), &basic("key:"), signed] {
            assert_eq!(*credential_in(value), *b"key", "{value}");
        }
    }
}
