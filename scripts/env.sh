# Sourced by the other scripts. `install EXTRAS` makes .venv with the tested versions, unless it is up to date.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
bin=$root/.venv/bin

install() {
  local stamp=$root/.venv/installed-$1 wanted
  wanted=$(cat "$root/pyproject.toml" "$root/scripts/pins.txt" | cksum)
  [[ -f $stamp && $(<"$stamp") == "$wanted" ]] && return
  if [[ ! -x $bin/pip ]]; then
    if ! "${PYTHON:-python3}" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
      echo "riskfit needs Python 3.11 or later. Name one, as in: PYTHON=python3.12 $0" >&2
      exit 1
    fi
    "${PYTHON:-python3}" -m venv "$root/.venv"
  fi
  echo "Installing into $root/.venv. This takes a few minutes, once." >&2
  "$bin/pip" install --quiet --constraint "$root/scripts/pins.txt" --editable "$root${1:+[$1]}" >&2
  echo "$wanted" >"$stamp"
}
