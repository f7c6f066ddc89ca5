# Pushing the tag vVERSION builds and tests the packages on both processors, and drafts a release.
name: Release

on:
  push:
    tags: ['v*']

permissions: {}

jobs:
  build:
    strategy:
      matrix:
        include:
          - {arch: x86_64, runner: ubuntu-24.04}
          - {arch: aarch64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    permissions:
      contents: read
    container:
      # Debian 12, whose glibc sets the oldest that the service runs with.
      image: rust:1.95-bookworm
      # The tests boot machines in namespaces, on overlays that the container's own cannot hold.
      options: --privileged --tmpfs /tmp:exec,dev,suid
    env:
      CI: 'true'
    steps:
      - uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683 # v4.2.2
        with:
          persist-credentials: false
      - name: Check that the tag names this version
        run: |
          git config --global --add safe.directory "$PWD"
          version=$(cargo pkgid --locked -p keyvouch | sed 's/.*[#@]//')
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "the tag is $GITHUB_REF_NAME, but Cargo.toml has $version" >&2
            exit 1
          fi
      - name: Install the tools
        run: |
          apt-get update -qq
          apt-get install -qqy --no-install-recommends rpm debootstrap iproute2 openssh-client
      - run: make dist
      # The one left out needs micromamba.
      - run: make test-packages ARGS='--skip rhel_7_and_8 packages::'
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: ${{ matrix.arch }}
          path: target/dist/
          if-no-files-found: error

  # The command line, for laptops. Nodes and the service are supported on Linux only.
  macos:
    strategy:
      matrix:
        include:
          - {arch: aarch64, runner: macos-15}
          - {arch: x86_64, runner: macos-15-intel}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683 # v4.2.2
        with:
          persist-credentials: false
      - run: rustup default 1.95
      - run: cargo build --locked --release -p keyvouch
      - run: target/release/keyvouch --version
      - name: Pack it
        env:
          ARCH: ${{ matrix.arch }}
        run: |
          mkdir target/dist
          cd target/dist
          tar -czf "keyvouch-${GITHUB_REF_NAME#v}-$ARCH-macos.tar.gz" -C ../release keyvouch
          shasum -a 256 keyvouch-* >SHA256SUMS
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: ${{ matrix.arch }}-macos
          path: target/dist/
          if-no-files-found: error

  # The only job that may write, and it runs none of the project's code or its dependencies'.
  draft:
    needs: [build, macos]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@d3f86a106a0bac45b974a628896c90dbdf5c8093 # v4.3.0
        with:
          path: built
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          mkdir release
          cp built/*/keyvouch* release/
          sort -k 2 built/*/SHA256SUMS >release/SHA256SUMS
          (cd release && sha256sum --check SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes release/*
