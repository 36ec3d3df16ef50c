# A tag such as v0.2.0 makes a release, tries it, and attaches it to a draft for a maintainer to publish.
# A manual run leaves the files as an artifact.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  make:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    container:
      image: rust:1.95-bookworm
      # For debootstrap's mounts, and for podman.
      options: --privileged
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Trust the checkout, which another user owns
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: test "$GITHUB_REF_NAME" = "v$(cargo pkgid --package tollbook | sed 's/.*[#@]//')"
      - run: release/install-tools
      - run: release/make dist
      - run: .ci/package dist
      - uses: actions/upload-artifact@v5
        with:
          name: release
          path: dist
          if-no-files-found: error

  draft:
    if: github.ref_type == 'tag'
    needs: make
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: release
          path: dist
      - name: Attach the files to a draft
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --title "$GITHUB_REF_NAME" --notes 'Before you upgrade, read CHANGELOG.md.'
