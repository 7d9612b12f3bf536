# A workflow for a repository that keeps cagerun's action in .github/actions/cagerun,
# on a runner that has cagerun installed.
name: test
on: [push, pull_request]
permissions:
  contents: read
jobs:
  test:
    runs-on: [self-hosted, linux]
    steps:
      - uses: actions/checkout@v4
      - id: cage
        uses: ./.github/actions/cagerun
        with:
          run: npm ci && npm test
          flags: |
            --allow npm
            --timeout 20m
      - if: always() && steps.cage.outputs.receipt != ''
        uses: actions/upload-artifact@v4
        with:
          name: receipt
          path: ${{ steps.cage.outputs.receipt }}
