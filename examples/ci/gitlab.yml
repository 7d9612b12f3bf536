# For a runner that has cagerun installed. Extend .cagerun, and set the variables.
.cagerun:
  variables:
    CAGERUN_FLAGS: "" # split at spaces
  script:
    - rm -f cagerun-receipt.json
    - set -f
    - cagerun $CAGERUN_FLAGS --receipt cagerun-receipt.json -- sh -ec "${CAGERUN_RUN:?give the command in CAGERUN_RUN}"
  artifacts:
    when: always
    paths: [cagerun-receipt.json]

test:
  extends: .cagerun
  variables:
    CAGERUN_RUN: npm ci && npm test
    CAGERUN_FLAGS: --allow npm --timeout 20m
