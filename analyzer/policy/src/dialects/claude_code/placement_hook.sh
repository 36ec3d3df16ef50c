[ "$CLAUDE_PROJECT_DIR" -ef "$HOME" ] && exit 0
grep -qs 'This Tollbook export' "$CLAUDE_PROJECT_DIR/.claude/settings.json" "$CLAUDE_PROJECT_DIR/.claude/settings.local.json" || exit 0
echo 'This Tollbook export is not enforced in project settings. Move it out of .claude, and give it to claude --settings.' >&2
exit 2
