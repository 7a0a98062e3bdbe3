# shellcheck shell=bash
# Installers for tests/interop/run and .ci/run. Each does nothing where there is nothing to do.

# Usage: install_debian_packages PACKAGE...
install_debian_packages() {
  local package missing=()
  for package in "$@"; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)) || ! command -v apt-get >/dev/null; then
    echo "error: install these Debian packages, or their equivalents: ${missing[*]}" >&2
    return 1
  fi
  # One unreachable source fails the update, but need not stop the install.
  apt-get update -qq || true
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "${missing[@]}"
}

# Usage: require_program PROGRAM PACKAGE...
require_program() {
  command -v "$1" >/dev/null || install_debian_packages "${@:2}"
}

# Usage: make_venv FOLDER REQUIREMENTS
make_venv() {
  if [[ ! -x $1/bin/pip ]]; then
    python3 -c 'import ensurepip' 2>/dev/null || install_debian_packages python3-venv
    python3 -m venv "$1"
  fi
  "$1/bin/pip" install --quiet --disable-pip-version-check --requirement "$2"
}

# Builds the program of an earlier commit, with the dependencies that `cargo test` has built.
# Usage: build_release ROOT TARGET COMMIT PROGRAM
build_release() {
  local source
  source=$(mktemp --directory)
  git -C "$1" archive "$3" | tar --extract --touch --directory "$source"
  # Another version keeps cargo from taking this crate's files for those of the present one.
  sed --in-place '0,/^version = .*/s//version = "0.0.1"/' "$source/Cargo.toml"
  (cd "$source" && CARGO_INCREMENTAL=0 cargo build --bin ferrymq --target-dir "$2")
  mkdir --parents "$(dirname "$4")"
  mv "$2/debug/ferrymq" "$4"
  rm --recursive "$source"
}
