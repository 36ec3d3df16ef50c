//! Telling an agent's prompt from its other arguments. An argument that is not known to be a setting is taken for a prompt.

use super::unquoted::{Omissions, Unquoted};

/// Words after which a program's name may follow.
const LAUNCHERS: &str = "env sudo doas exec command time timeout nice nohup setsid stdbuf xargs eval node nodejs bun deno \
    npx bunx npm pnpm yarn dlx srt if then else elif do while until ! {";
/// Launchers whose own arguments cannot be told from the command's.
const REMOTE_LAUNCHERS: &str = "docker podman nerdctl kubectl ssh bwrap unshare nsenter chroot setpriv";
/// After an agent's name, these show that it is being run, whatever launches it.
const SURE_SIGNS: &str = "-p --print --prompt exec --yolo --dangerously-skip-permissions";
/// Subcommands that take no prompt.
const MANAGEMENT: &str = "mcp plugin plugins extensions skills hooks auth login sandbox features app-server";
const SUBCOMMANDS: &str = "exec e review resume fork queue cloud apply agents doctor update upgrade install logout \
    setup-token completion help models";
/// Flags of any of the agents whose value is a setting.
const SETTINGS: &str = "-m --model --add-dir --settings --session-id -o --output-format --input-format";

struct Program {
    /// Flags whose value is a setting.
    settings: &'static str,
    /// Flags whose value is optional, and one word.
    optional: &'static str,
}

const CLAUDE: Program = Program {
    settings: "--agent --allowedTools --allowed-tools --disallowedTools --disallowed-tools --tools --betas --debug-file \
        --effort --environment --fallback-model --max-budget-usd --max-turns --mcp-config --permission-mode \
        --permission-prompts --permission-prompt-tool --plugin-dir --plugin-url --setting-sources --system-prompt-file \
        --append-system-prompt-file --system-prompt-snapshot",
    optional: "-r --resume -w --worktree --from-pr",
};
const CODEX: Program = Program {
    settings: "-c --config --enable --disable --remote --remote-auth-token-env --env -i --image --local-provider -p \
        --profile -s --sandbox -C --cd -a --ask-for-approval --output-schema --color --output-last-message",
    optional: "",
};
const GEMINI: Program = Program {
    settings: "--approval-mode --policy --admin-policy --allowed-mcp-server-names --allowed-tools -e --extensions \
        --session-file --include-directories",
    optional: "-r --resume -w --worktree",
};
const APPLY_PATCH: Program = Program { settings: "", optional: "" };

/// The last part of a program's path.
pub(super) fn program_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

pub(super) fn is_agent(word: &str) -> bool {
    program(word).is_some()
}

/// Omits the prompts among one command's words. Returns whether the command is an agent.
pub(super) fn omit_prompts(words: &[Unquoted], omissions: &mut Omissions) -> bool {
    let texts: Vec<&str> = words.iter().map(Unquoted::as_str).collect();
    let Some((at, program)) = find_agent(&texts) else { return false };
    let (mut has_prompt, mut has_flags) = (false, true);
    for (at, (word, text)) in words.iter().zip(&texts).enumerate().skip(at + 1) {
        let (before, is_one_word) = (texts[at - 1], !text.contains(char::is_whitespace));
        let name = text.split('=').next().unwrap_or(text);
        let is_flag = has_flags && name.starts_with('-') && !name.contains(char::is_whitespace);
        let is_setting = |flag| has_flags && (is_in(SETTINGS, flag) || is_in(program.settings, flag));
        let may_be_subcommand = !has_prompt && !is_in("-p -i --print --prompt", before);
        if is_flag || is_setting(before) {
            // `--prompt=…`, or Codex's `-c developer_instructions=…` and `--config=developer_instructions=…`.
            let key_length = match text.strip_prefix("--config=") {
                Some(pair) => text.len() - pair.len() + pair.find('=').unwrap_or(pair.len()),
                None if is_setting(name) => text.len(),
                None => name.len(),
            };
            let key = &text[..key_length];
            if key.ends_with("prompt") || key.ends_with("instructions") || is_flag && !key.starts_with("--config") {
                omissions.add(word, key_length + 1..text.len());
            }
            has_flags &= *text != "--";
        } else if may_be_subcommand && is_in(MANAGEMENT, text) {
            break;
        } else if !(may_be_subcommand && is_in(SUBCOMMANDS, text) || is_one_word && is_in(program.optional, before)) {
            has_prompt = true;
            omissions.add_whole(word);
        }
    }
    true
}

/// The first word that names an agent and stands where a program can.
fn find_agent(words: &[&str]) -> Option<(usize, &'static Program)> {
    let (mut may_be_program, mut is_remote, mut before) = (true, false, "");
    for (at, word) in words.iter().enumerate() {
        let is_run = may_be_program || is_remote || words.get(at + 1).is_some_and(|next| is_in(SURE_SIGNS, next));
        if let Some(program) = program(word).filter(|_| is_run && !is_in("-u -g --user --name -v -w", before)) {
            return Some((at, program));
        }
        is_remote |= may_be_program && is_in(REMOTE_LAUNCHERS, program_name(word));
        let is_option = word.starts_with(|c: char| c == '-' || c.is_ascii_digit()) || word.contains('=');
        let is_value = before.starts_with('-') && before != "--" && !before.contains('=');
        may_be_program = *word == "--"
            || *word == "-c"
            || may_be_program && (is_option || is_value || is_in(LAUNCHERS, program_name(word)))
            || may_be_program && matches!(program_name(word), "sh" | "bash" | "zsh");
        before = word;
    }
    None
}

/// By a program's path, the path of its script, or its npm package.
fn program(word: &str) -> Option<&'static Program> {
    let name = program_name(word).split(['@', '.']).next().unwrap_or_default();
    let is_inside = |folder| word.contains(folder) && (word.ends_with("/cli.js") || word.ends_with("/index.js"));
    match name {
        _ if word.contains(['=', '\n']) || word.contains("://") => None,
        "claude" | "claude-code" => Some(&CLAUDE),
        "codex" => Some(&CODEX),
        "gemini" | "gemini-cli" => Some(&GEMINI),
        "apply_patch" | "applypatch" => Some(&APPLY_PATCH),
        _ if word.contains("/claude/versions/") || is_inside("/@anthropic-ai/claude-") => Some(&CLAUDE),
        _ if name.starts_with("codex-x86_64-") || name.starts_with("codex-aarch64-") => Some(&CODEX),
        _ => is_inside("/gemini-cli/").then_some(&GEMINI),
    }
}

fn is_in(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == word)
}
