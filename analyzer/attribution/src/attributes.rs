//! Merges the attributes of a run that has several start records, or that held an agent's conversations.

use tollbook_schemas::RunAttributes;

/// The earliest start's attributes, with what it left unknown taken from later starts, and then from the conversations.
///
/// Only the earliest start can set `browsing`, because it weakens detection. A conversation is the agent's own claim, so it
/// gives only the harness, the model and the MCP servers.
pub(crate) fn merged<'a>(
    mut starts: impl Iterator<Item = &'a RunAttributes>,
    conversations: &[&RunAttributes],
) -> RunAttributes {
    let mut run = starts.next().cloned().unwrap_or_default();
    macro_rules! fill {
        ($known:expr, $other:expr, $($field:ident)*) => {
            $($known.$field = $known.$field.take().or_else(|| $other.$field.clone());)*
        };
    }
    for start in starts {
        fill!(run, start, task person repo trigger harness model isolation credentials skills node extra);
        add_servers(&mut run, start);
        if let Some(bind) = &start.bind {
            let known = run.bind.get_or_insert_default();
            fill!(known, bind, ip tap container proxy_user);
        }
    }
    let lacks_servers = run.mcp_servers.is_none();
    for conversation in conversations {
        fill!(run, conversation, harness model);
        if lacks_servers {
            add_servers(&mut run, conversation);
        }
    }
    run
}

fn add_servers(run: &mut RunAttributes, other: &RunAttributes) {
    for server in other.mcp_servers.iter().flatten() {
        let known = run.mcp_servers.get_or_insert_default();
        if !known.contains(server) {
            known.push(server.clone());
        }
    }
}
