export LC_ALL=C
decide() {
  printf '{"hookSpecificOutput":{"hookEventName":"PreToolUse","permissionDecision":"%s","permissionDecisionReason":"%s"}}' "$1" "$2"
  exit 0
}
call=$(cat) || exit 2
case $call in
  *'"url":'*'"url":'*) origin= ;;
  *'"url":'*) origin=$(printf '%s\n' "$call" | sed -nE 's,.*"url":"((https?|wss?)://[A-Za-z0-9._-]+(:[1-9][0-9]*)?)[/?#"].*,\1,p' | tr A-Z a-z) ;;
  *) exit 0 ;;
esac
# WebFetch turns http into https.
case $origin in
  http://*:80) origin=${origin%:80}:443 ;;
  *://*:*) ;;
  ws://*) origin=$origin:80 ;;
  *) origin=$origin:443 ;;
esac
listed=
case ${origin#*://} in
@BRANCHES@esac
[ "$listed" ] || decide deny 'The network allowlist does not have this host and port.'
case $call in *'"tool_name":"WebFetch"'*) decide allow 'The network allowlist has this host and port.' ;; esac
