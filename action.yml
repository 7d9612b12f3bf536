name: cagerun
description: Run a step in a cage, and report what it tried in the job summary.

inputs:
  run:
    description: The script, for bash.
    required: true
  flags:
    description: cagerun's flags, one on each line, such as "--allow npm". A value needs no quotes.
    default: ""
  working-directory:
    description: Where to run it.
    default: .
  cagerun:
    description: The binary's name or path.
    default: cagerun
  pass-variables:
    description: Whether the script gets the runner's facts, and the variables whose values a workflow spells out. Name any other in flags, as --env NAME.
    default: "true"
  take-outputs:
    description: Whether the script may write to $GITHUB_OUTPUT, for the output "values".
    default: "true"

outputs:
  stamp:
    description: PASSED, HELD or BLOCKED.
    value: ${{ steps.cage.outputs.stamp }}
  receipt:
    description: The receipt's file, for upload as an artifact.
    value: ${{ steps.cage.outputs.receipt }}
  receipt-id:
    description: The receipt's id.
    value: ${{ steps.cage.outputs.receipt-id }}
  key:
    description: The runner's public key, for "cagerun verify --key".
    value: ${{ steps.cage.outputs.key }}
  values:
    description: What a PASSED script wrote to $GITHUB_OUTPUT, as an object for fromJSON.
    value: ${{ steps.cage.outputs.values }}

runs:
  using: composite
  steps:
    # Inputs travel as variables: pasted into the script, they would run outside the cage.
    - id: cage
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        CAGERUN_STEP_RUN: ${{ inputs.run }}
        CAGERUN_STEP_FLAGS: ${{ inputs.flags }}
        CAGERUN_STEP_BINARY: ${{ inputs.cagerun }}
        CAGERUN_STEP_VARIABLES: ${{ inputs.pass-variables }}
        CAGERUN_STEP_OUTPUTS: ${{ inputs.take-outputs }}
      run: exec sh "$GITHUB_ACTION_PATH/scripts/ci/github-step"
