#!/usr/bin/env bash
# Builds .venv-peers, with YASA, braindecode and mne-connectivity. They pin packages that we do not.
set -euo pipefail
cd "$(dirname "$0")/.."
"python$(cat .python-version)" -m venv .venv-peers
# braindecode asks MNE for a montage by a name that 1.14 no longer has.
.venv-peers/bin/pip install --quiet --editable . yasa braindecode mne-connectivity "mne<1.14"
