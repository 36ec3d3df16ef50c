# Copy this to .github/workflows/, and record-job to ci/. The runner needs tollbook and tollbook-verify on its PATH.
name: Agent

on: workflow_dispatch

permissions:
  contents: read

jobs:
  agent:
    runs-on: [self-hosted, linux]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Run the agent, and record it
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          TOLLBOOK_CI_ORIGIN: github.com/${{ github.repository }}/${{ github.run_id }}/${{ github.run_attempt }}
        # With `exec`, the signal that cancels the job reaches the script.
        run: exec ci/record-job "$RUNNER_TEMP/tollbook" --repo "$GITHUB_REPOSITORY" --fail-on high -- claude --print 'fix the failing tests'
      - name: Keep the evidence
        if: always()
        uses: actions/upload-artifact@v5
        with:
          name: tollbook-evidence
          path: ${{ runner.temp }}/tollbook
