//! Enough of the shell's grammar to find words and here-documents. Each level of nesting is read once, left to right.

use super::agents::{omit_prompts, program_name};
use super::unquoted::{MAX_DEPTH, Omissions, Unquoted};
use crate::mask::OMITTED_END;

/// Programs whose `-c` takes a script.
const SHELLS: [&str; 12] =
    ["sh", "bash", "dash", "zsh", "ksh", "ash", "fish", "su", "runuser", "flock", "script", "srt"];
/// Programs that run their other arguments as a script.
const EVALUATORS: [&str; 4] = ["eval", "ssh", "watch", "tmux"];

/// Flags after which an interpreter takes a program's text.
const PROGRAM_FLAGS: [&str; 3] = ["-c", "-e", "--eval"];

/// Called with each word that the original text does not hold in one piece.
pub(super) type OnSplitWord<'a> = dyn FnMut(&Unquoted) + 'a;

/// Finds what to omit from a script.
pub(super) fn parse(script: &Unquoted, depth: usize, omissions: &mut Omissions, on_split_word: &mut OnSplitWord) {
    omissions.add_patches(script);
    Parser { text: script, at: 0, documents: Vec::new(), omissions, on_split_word }.commands(depth, false);
}

/// Finds what to omit from one command's words. Returns whether the command is an agent.
pub(super) fn parse_words(
    words: &[Unquoted],
    depth: usize,
    omissions: &mut Omissions,
    on_split_word: &mut OnSplitWord,
) -> bool {
    let (mut has_shell, mut takes_script, mut evaluates) = (false, false, false);
    for (at, word) in words.iter().enumerate() {
        let text = word.as_str();
        // By the time a program starts, `"$(cat <<END …)"` and `"$(cat FILE)"` are arguments of several lines.
        let may_be_program = at == 0 || PROGRAM_FLAGS.contains(&words[at - 1].as_str()) || text.contains("<<");
        let is_document = !may_be_program && text.trim().contains('\n');
        if word.is_split() {
            on_split_word(word);
        }
        let is_script = (takes_script || evaluates) && text.contains([' ', '\n', '<']);
        if is_script && depth < MAX_DEPTH {
            parse(word, depth + 1, omissions, on_split_word);
        } else if is_script || is_document {
            omissions.add_whole(word);
        } else {
            omissions.add_patches(word);
            omissions.add_likely_documents(word, false);
        }
        // Further flags may stand between `-c` and the script.
        takes_script = text.starts_with('-') && !is_script && (takes_script || has_shell && text.contains('c'));
        has_shell |= SHELLS.contains(&program_name(text));
        evaluates |= EVALUATORS.contains(&program_name(text));
    }
    omit_prompts(words, omissions)
}

struct Parser<'a, 'f> {
    text: &'a Unquoted,
    at: usize,
    /// The delimiters of the here-documents that start on the next line, and whether tabs may precede each.
    documents: Vec<(Vec<u8>, bool)>,
    omissions: &'a mut Omissions,
    on_split_word: &'a mut OnSplitWord<'f>,
}

impl<'a> Parser<'a, '_> {
    fn rest(&self) -> &'a [u8] {
        &self.text.bytes[self.at..]
    }

    fn skip_while(&mut self, wanted: impl Fn(u8) -> bool) {
        self.at += self.rest().iter().take_while(|byte| wanted(**byte)).count();
    }

    /// Reads to the end, or past the `)` that closes a substitution.
    fn commands(&mut self, depth: usize, is_substitution: bool) {
        let (mut words, mut piped, mut open) = (Vec::new(), Vec::<Unquoted>::new(), 0usize);
        loop {
            self.skip_while(|byte| matches!(byte, b' ' | b'\t'));
            match self.rest() {
                [b'\\', b'\n', ..] => self.at += 2,
                [b'(', b'(', ..] => self.skip_arithmetic(),
                [b'<' | b'>', ..] | [b'&' | b'0'..=b'9', b'<' | b'>', ..] => self.redirection(depth),
                [b'#', ..] => {
                    // One word, since it may be the rest of a prompt that lost its quotes.
                    let mut comment = Unquoted::default();
                    while let Some(byte) = self.rest().first().filter(|byte| **byte != b'\n') {
                        self.take(&mut comment, *byte, 1);
                    }
                    words.push(comment);
                }
                [] | [b'\n' | b';' | b'&' | b'|' | b'(' | b')', ..] => {
                    if parse_words(&words, depth, self.omissions, self.on_split_word) {
                        piped.iter().skip(1).for_each(|word| self.omissions.add_whole(word));
                    }
                    let Some(operator) = self.rest().first() else { return };
                    self.at += 1;
                    piped = std::mem::take(&mut words);
                    if *operator != b'|' || !piped.first().is_some_and(|it| matches!(it.as_str(), "echo" | "printf")) {
                        piped.clear();
                    }
                    match operator {
                        b'\n' => self.here_documents(),
                        b'(' => open += 1,
                        b')' if open == 0 && is_substitution => return,
                        b')' => open = open.saturating_sub(1),
                        _ => {}
                    }
                }
                _ => words.push(self.word(depth)),
            }
        }
    }

    fn redirection(&mut self, depth: usize) {
        self.at += usize::from(!matches!(self.rest(), [b'<' | b'>', ..]));
        let rest = self.rest();
        let operators: [&[u8]; 7] = [b"<<<", b"<<-", b"<<", b">>", b">&", b"<&", b">|"];
        let operator = operators.into_iter().find(|it| rest.starts_with(it)).unwrap_or(&rest[..1]);
        self.at += operator.len();
        self.skip_while(|byte| matches!(byte, b' ' | b'\t'));
        // `1 << 2` in a program whose quotes the source dropped.
        let is_shift = matches!(self.rest(), [b'0'..=b'9' | b'=', ..]);
        let target = self.word(depth);
        match operator {
            b"<<<" => self.omissions.add_whole(&target),
            b"<<" | b"<<-" if !is_shift && !target.bytes.is_empty() => {
                self.documents.push((target.bytes, operator == b"<<-"));
            }
            _ => {}
        }
    }

    /// A document whose delimiter never comes runs to the end, as it does for the shell.
    fn here_documents(&mut self) {
        for (delimiter, strips_tabs) in std::mem::take(&mut self.documents) {
            let (start, mut end) = (self.at, self.at);
            for line in self.rest().split(|byte| *byte == b'\n') {
                let tabs = line.iter().take_while(|byte| strips_tabs && **byte == b'\t').count();
                let line_end = self.at + line.len();
                self.at = (line_end + 1).min(self.text.bytes.len());
                if line[tabs..] == delimiter {
                    break;
                }
                end = line_end;
            }
            self.omissions.add(self.text, start..end);
        }
    }

    fn skip_arithmetic(&mut self) {
        let mut open = 0;
        let closes = |byte: &u8| {
            open += i32::from(*byte == b'(') - i32::from(*byte == b')');
            open == 0
        };
        self.at += self.rest().iter().position(closes).map_or(self.rest().len(), |last| last + 1);
    }

    /// Adds to `word` the byte that the next `length` bytes stand for.
    fn take(&mut self, word: &mut Unquoted, byte: u8, length: usize) {
        word.push(byte, self.text, self.at..self.at + length);
        self.at += length;
    }

    fn word(&mut self, depth: usize) -> Unquoted {
        let (mut word, mut quote) = (Unquoted::default(), Quote::None);
        loop {
            match (quote, self.rest()) {
                // A marker stays one word, so that masking again changes nothing.
                (_, rest) if rest.starts_with(OMITTED_END.as_bytes()) => self.take(&mut word, b' ', 1),
                (_, [])
                | (Quote::None, [b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' | b'(' | b')' | b'<' | b'>', ..]) => {
                    return word;
                }
                (Quote::Single | Quote::Escapes, [b'\'', ..]) | (Quote::Double, [b'"', ..]) => {
                    (quote, self.at) = (Quote::None, self.at + 1);
                }
                (Quote::None, [b'\'', ..]) => (quote, self.at) = (Quote::Single, self.at + 1),
                (Quote::None, [b'"', ..]) => (quote, self.at) = (Quote::Double, self.at + 1),
                (Quote::None, [b'$', b'\'', ..]) => (quote, self.at) = (Quote::Escapes, self.at + 2),
                (Quote::None | Quote::Double, [b'\\', b'\n', ..]) => self.at += 2,
                (Quote::None | Quote::Double, [b'$', b'(', ..]) => self.substitution(&mut word, depth),
                (Quote::Escapes, [b'\\', b'n', ..]) => self.take(&mut word, b'\n', 2),
                (Quote::Escapes, [b'\\', b't', ..]) => self.take(&mut word, b'\t', 2),
                (Quote::None, [b'\\', byte, ..])
                | (Quote::Escapes, [b'\\', byte @ (b'\'' | b'"' | b'\\'), ..])
                | (Quote::Double, [b'\\', byte @ (b'"' | b'\\' | b'$' | b'`'), ..]) => self.take(&mut word, *byte, 2),
                (_, [byte, ..]) => self.take(&mut word, *byte, 1),
            }
        }
    }

    /// Reads `$(…)`. The word gets a filler of the same size, so that its commands are not read again.
    fn substitution(&mut self, word: &mut Unquoted, depth: usize) {
        let start = self.at;
        if self.rest().starts_with(b"$((") {
            self.at += 1;
            self.skip_arithmetic();
        } else if depth < MAX_DEPTH {
            self.at += 2;
            self.commands(depth + 1, true);
        } else {
            self.at = self.text.bytes.len();
            self.omissions.add(self.text, start..self.at);
        }
        (start..self.at).for_each(|at| word.push(if at == start { b'$' } else { b'_' }, self.text, at..at + 1));
    }
}

#[derive(Clone, Copy)]
enum Quote {
    None,
    Single,
    Double,
    /// `$'…'`
    Escapes,
}
