name: rcufs
description: Installs rcufs, mounts it for the job, and can keep its files for a later job.
inputs:
  path:
    description: The mount point, which must be empty or absent. By default it is in RUNNER_TEMP.
    required: false
  options:
    description: Mount options, such as size=4g.
    required: false
  keep:
    description: An archive, such as ~/build.tar.zst, that fills the mount and is written again when the job succeeds.
    required: false
  binary:
    description: An rcufs executable, such as the static one, to use in place of building it.
    required: false
  cache:
    description: A directory that keeps the built package, so that later jobs only install it.
    required: false
  job_status:
    description: Leave this as it is. It tells the last step whether to write the archive.
    required: false
    default: ${{ job.status }}
outputs:
  path:
    description: The mount point, which later steps also get as RCUFS_DIR.
runs:
  using: node24
  main: integrations/github/step.js
  post: integrations/github/step.js
  post-if: always()
