//! Which names say that their value is a credential, however they are spelled.

use crate::decode::percent_decode;

/// A longer run of letters is data rather than a name.
pub(crate) const MAX_NAME_BYTES: usize = 96;
/// Every such name contains one of these, in some letter case.
pub(super) const STEMS: [&str; 22] = [
    "pass",
    "pw",
    "secret",
    "token",
    "key",
    "sig",
    "sess",
    "sid",
    "cookie",
    "auth",
    "cred",
    "code",
    "otp",
    "jwt",
    "bearer",
    "ticket",
    "hmac",
    "assertion",
    "pat",
    "psk",
    "saml",
    "mnemonic",
];

/// What a name says of its value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Meaning {
    /// The kind in the value's marker.
    pub kind: &'static str,
    /// Which values to mask in `name=value`.
    pub as_parameter: Values,
    /// Which to mask after a flag, a header or a JSON key.
    pub elsewhere: Values,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Values {
    None,
    /// Only values that look random, since the name has harmless uses too, as `key` has.
    Random,
    All,
}

/// How a name ends, in lower case and without separators.
enum Ending {
    /// Also when it runs on from other letters, as in `PGPASSWORD`.
    Letters(&'static [&'static str]),
    /// Only as a word of its own: `db_pass`, and not `bypass`.
    Word(&'static [&'static str]),
    /// Only as the whole name.
    Whole(&'static [&'static str]),
}

const fn meaning(kind: &'static str, as_parameter: Values, elsewhere: Values) -> Option<Meaning> {
    Some(Meaning { kind, as_parameter, elsewhere })
}

/// The first match decides.
#[rustfmt::skip]
const ENDINGS: &[(Ending, Option<Meaning>)] = {
    use Ending::{Letters, Whole, Word};
    use Values::{All, Random};
    &[
        // Paging cursors, and keys that only name something.
        (Letters(&[
            "pagetoken", "pagingtoken", "paginationtoken", "nexttoken", "prevtoken", "previoustoken", "skiptoken", "synctoken",
            "deltatoken", "continuationtoken", "continuetoken", "cursortoken", "startingtoken",
            "partitionkey", "rowkey", "sortkey", "startkey", "cachekey", "objectkey", "idempotencykey", "publickey", "pubkey",
            "amzcredential", "googcredential",
        ]), None),
        (Letters(&["password", "passwords", "passwd", "passphrase", "passcode", "pwd", "sshpass", "pgpass", "dbpass", "storepass", "keypass"]),
            meaning("password", All, All)),
        (Letters(&["requirepass", "masterauth", "rootpw", "bindpw", "passin", "passout", "psk"]),
            meaning("password", All, All)),
        (Word(&["pass", "pw", "otp", "totp"]), meaning("password", All, All)),
        (Letters(&["secret", "mnemonic"]), meaning("secret", All, All)),
        (Letters(&["token", "jwt", "bearer", "clientassertion", "samlresponse"]), meaning("token", All, All)),
        (Letters(&[
            "apikey", "apikeys", "accesskey", "secretkey", "privatekey", "authkey", "appkey", "applicationkey", "accountkey", "adminkey",
            "subscriptionkey", "licensekey", "masterkey", "signingkey", "encryptionkey", "consumerkey", "sessionkey", "functionskey",
            "sharedkey", "servicekey", "deploykey", "userkey", "developerkey",
        ]), meaning("key", All, All)),
        (Letters(&["cookie", "cookies"]), meaning("cookie", All, All)),
        (Letters(&["authorization"]), meaning("token", All, All)),
        (Word(&["auth"]), meaning("token", All, All)),
        (Letters(&["jsessionid", "sessid"]), meaning("session", All, All)),
        // Agents' own logs have session ids, by which analysts join them.
        (Letters(&["sessionid"]), meaning("session", All, Values::None)),
        (Word(&["session", "sid"]), meaning("session", Random, Values::None)),
        (Letters(&["signature", "hmac"]), meaning("signature", All, Random)),
        (Word(&["sig"]), meaning("signature", All, Random)),
        (Letters(&["key", "keys"]), meaning("key", Random, Random)),
        (Letters(&["credentials", "creds"]), meaning("secret", All, Random)),
        (Letters(&["secrets", "secretid", "credential"]), meaning("secret", Random, Random)),
        (Word(&["pat"]), meaning("token", Random, Random)),
        (Letters(&["tokens", "authcode", "authorizationcode", "devicecode", "codeverifier"]), meaning("token", Random, Random)),
        (Whole(&["code", "ticket", "assertion"]), meaning("token", Random, Values::None)),
    ]
};

/// A last word that leaves a name's meaning as it is: `password_confirmation`, `API_KEY_PROD`.
const QUALIFIERS: [&str; 17] = [
    "confirmation",
    "confirm",
    "again",
    "repeat",
    "value",
    "string",
    "base",
    "b",
    "plain",
    "new",
    "old",
    "prod",
    "production",
    "staging",
    "dev",
    "test",
    "live",
];
/// A last word that makes the name describe a credential rather than hold one: `token_id`, `PASSWORD_FILE`.
const DESCRIPTORS: [&str; 16] = [
    "id", "ids", "name", "file", "path", "dir", "arn", "url", "stdin", "length", "policy", "type", "fd", "env",
    "prompt", "store",
];

pub(super) fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.' | b'[' | b']' | b'%')
}

pub(crate) fn meaning_of(name: &[u8]) -> Option<Meaning> {
    let (letters, word_starts) = words_of(&percent_decode(name));
    let is_variable = !name.iter().any(u8::is_ascii_lowercase);
    let (mut end, mut most) = (letters.len(), Values::All);
    for &start in word_starts.iter().rev() {
        let (front, word) = (&letters[..end], &letters[start..end]);
        let fits = |ending: &Ending| match ending {
            Ending::Letters(endings) => endings.iter().any(|ending| front.ends_with(ending)),
            Ending::Word(words) => words.contains(&word),
            Ending::Whole(names) => names.contains(&front),
        };
        match ENDINGS.iter().find(|(ending, _)| fits(ending)) {
            // `OPENAI_KEY`: variables seldom hold any other kind of key.
            Some((_, Some(_))) if word == "key" && is_variable && start > 0 && most == Values::All => {
                return meaning("key", most, most);
            }
            // `PASSWORD_ADMIN`
            Some((_, found)) if word == "password" && is_variable => return *found,
            // `TOKEN_GITHUB` may hold a credential, while `key_hash` says too little.
            Some((_, found)) => {
                let found = found.filter(|found| most == Values::All || found.elsewhere == Values::All)?;
                return meaning(found.kind, found.as_parameter.min(most), found.elsewhere.min(most));
            }
            None if DESCRIPTORS.contains(&word) => return None,
            None if QUALIFIERS.contains(&word) => {}
            None => most = Values::Random,
        }
        end = start;
    }
    None
}

/// A name's letters in lower case, and where each of its words starts among them.
fn words_of(name: &[u8]) -> (String, Vec<usize>) {
    // Decoding may have shown that the name starts later than it seemed to.
    let name = name.rsplit(|byte| !is_name_byte(*byte)).next().unwrap_or_default();
    let (mut letters, mut starts, mut previous) = (String::with_capacity(name.len()), Vec::new(), b'_');
    for &byte in name {
        if byte.is_ascii_alphabetic() {
            if !previous.is_ascii_alphabetic() || (previous.is_ascii_lowercase() && byte.is_ascii_uppercase()) {
                starts.push(letters.len());
            }
            letters.push(char::from(byte.to_ascii_lowercase()));
        }
        previous = byte;
    }
    (letters, starts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_ending_is_found_by_a_stem() {
        for (Ending::Letters(names) | Ending::Word(names) | Ending::Whole(names), _) in ENDINGS {
            names.iter().for_each(|name| assert!(STEMS.iter().any(|stem| name.contains(stem)), "{name}"));
        }
    }
}
