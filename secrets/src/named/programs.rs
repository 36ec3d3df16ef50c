//! Places that hold a credential only for certain programs: one-letter flags, positional arguments and standard input.

use std::ops::Range;
use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};

use super::values;

pub(super) struct Usage {
    /// The pattern is tried on text that has one of these.
    pub stems: &'static [&'static str],
    /// `()` marks where the credential starts, and ` … ` stands for any arguments.
    pattern: &'static str,
    kind: &'static str,
    compiled: OnceLock<Option<Regex>>,
}

const fn usage(stems: &'static [&'static str], pattern: &'static str, kind: &'static str) -> Usage {
    Usage { stems, pattern, kind, compiled: OnceLock::new() }
}

#[rustfmt::skip]
pub(super) static USAGES: [Usage; 20] = [
    // Digits before a colon are a container's ports.
    usage(&["mysql", "mariadb", "7z"], r"\b(?:mysql|mariadb|7z)[\w-]* … -p()(?:[^\s\d]|\d+(?:[^\d:]|$))", "password"),
    usage(&["sshpass"], r"\bsshpass +-p *()", "password"),
    usage(&["login", "mongo", "twine"], r"\b(?:login|mongo(?:sh|dump|restore|import|export)?|twine) … -p *()(?:[^\s\d-]|\d+(?:[^\d:]|$))", "password"),
    usage(&["sqlcmd", "zip ", "mosquitto_"], r"\b(?:sqlcmd|zip|unzip|mosquitto_\w+) … -P *()", "password"),
    usage(&["-cli"], r"\b(?:redis|valkey)-cli … (?:-a|(?i:auth)) +()", "password"),
    usage(&["ldap"], r"\bldap[a-z]+ … -w *()", "password"),
    usage(&["openssl"], r"\bopenssl … -[kK] +()", "password"),
    usage(&["ssh-keygen"], r"\bssh-keygen … -[NP] +()", "password"),
    usage(&["nuget"], r"\bnuget … -k +()", "key"),
    usage(&["--value", "--body"], r"\bsecret +set … --(?:value|body)[ =]+()", "secret"),
    usage(&["htpasswd"], r"\bhtpasswd +-[a-zA-Z]*b[a-zA-Z]* +(?:-\S+ +)*\S+ +\S+ +()", "password"),
    usage(&["sqlplus"], r"\bsqlplus … \w+/()", "password"),
    usage(&[" -a "], r#"\b(?:https?|xh) … -a +["']?[^\s:]+:()"#, "password"),
    usage(&["vault login ", "cargo login "], r"\b(?:vault|cargo) +login +()[^\s-]", "token"),
    usage(&[" -b"], r#"\bcurl … -b *()["']?[^\s=]+="#, "cookie"),
    usage(&["identified "], r"(?i)\bidentified +(?:with +\w+ +)?by +()", "password"),
    usage(&["auth=("], r#"\bauth=\(["'][^"']*["'], *()["']"#, "password"),
    usage(&["chpasswd"], r#"\b(?:echo|printf) +["']?[\w.-]+:()[^|\n]*\| *(?:sudo +)?chpasswd"#, "password"),
    usage(
        &["stdin", "--with-token", "sudo -s"],
        r#"\b(?:echo|printf) +(?:-n +|["']?%s(?:\\n)?["']? +)?()[^|\n]*\|[^|;&\n]*(?:--password-stdin|--with-token|sudo -S|passwd --stdin)"#,
        "password",
    ),
    // A proxy or a database, written without a scheme.
    usage(&["@"], r#"(?:^|[\s="'])[\w.-]+:()[^\s/@"']+@(?:tcp\(|unix\(|[\w.-]+:\d{2,5}(?:[^0-9a-z]|$))"#, "password"),
];

impl Usage {
    pub(super) fn find(&self, text: &[u8], mut found: impl FnMut(Range<usize>, &'static str)) {
        let mut done = 0;
        for start in self.regex().iter().flat_map(|it| it.captures_iter(text)).filter_map(|it| Some(it.get(1)?.start()))
        {
            if start < done {
                continue;
            }
            let value = match self.stems {
                _ if self.kind == "cookie" => values::cookies(text, start),
                ["@"] => values::until(text, start, b"@"),
                _ => values::quoted_or_word(text, start),
            };
            done = value.end;
            found(value, self.kind);
        }
    }

    fn regex(&self) -> Option<&Regex> {
        let compile =
            || RegexBuilder::new(&self.pattern.replace(" … ", r" +(?:[^\s|;&]+ +)*?'?")).unicode(false).build().ok();
        self.compiled.get_or_init(compile).as_ref()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_pattern_compiles_and_marks_one_place() {
        for usage in &super::USAGES {
            assert_eq!(usage.regex().map(|regex| regex.captures_len()), Some(2), "{}", usage.pattern);
        }
    }
}
