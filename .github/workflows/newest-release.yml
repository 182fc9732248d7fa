name: Newest vLLM release

on:
  schedule:
    - cron: "17 5 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  sweep:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Make room for vLLM
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Verify every patch on the newest release
        run: python3 build/sweep.py newest
      - name: Keep each case's outcome and log
        if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: sweep-results
          path: ~/.cache/vllm-overlay/sweep/results/
          include-hidden-files: true
