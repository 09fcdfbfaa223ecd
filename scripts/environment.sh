# Sourced by the other scripts: enters a virtual environment for $PYTHON (default python3), created
# on first use at $VENV (default .venv-VERSION), with the repository as the working directory.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Queried from outside the repository, where .python-version cannot send a version manager to an
# interpreter that is not installed.
python=$(cd / && "${PYTHON:-python3}" -c 'import sys; print(sys.executable)')
venv=${VENV:-.venv-$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')}
[ -x "$venv/bin/pip" ] || "$python" -m venv "$venv"
source "$venv/bin/activate"
export PIP_DISABLE_PIP_VERSION_CHECK=1

# Builds run without pip's isolation, whose temporary header paths would invalidate every object.
install_build_requirements() {
  pip install --quiet --group build --requirement <(python -c '
import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")')
}

# Usage: install_package BUILD_DIRECTORY [pip arguments, ending with the project's path]
# Compiles only what changed since the last call with that directory.
install_package() {
  install_build_requirements
  [ -f "$1/build.ninja" ] || echo "Building featpress in $1; the first build takes a few minutes."
  pip install --quiet --no-build-isolation --config-settings build-dir="$1" "${@:2}"
}

# Installs Debian's doctest where that needs no password, as in a container. Elsewhere CMake finds
# the system's header or downloads it.
install_doctest() {
  if [ ! -f /usr/include/doctest/doctest.h ] && [ "$EUID" = 0 ] && command -v apt-get >/dev/null; then
    echo "Installing Debian's doctest-dev."
    apt-get update -qq && apt-get install -qq doctest-dev >/dev/null
  fi
}
