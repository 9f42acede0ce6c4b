#!/usr/bin/env bash
# Builds .venv-peers, with YASA, braindecode and mne-connectivity. They pin packages that we do not.
set -euo pipefail
cd "$(dirname "$0")/.."
python3 -m venv .venv-peers
.venv-peers/bin/pip install --quiet --constraint constraints.txt --editable . yasa braindecode mne-connectivity "mne<1.14"
# braindecode imports torchaudio, whose CUDA libraries do not load beside a CPU build of torch.
if ! .venv-peers/bin/python -c "import torchaudio" 2>/dev/null; then
    rm .venv-peers/lib/python*/site-packages/torchaudio/lib/*.so
fi
