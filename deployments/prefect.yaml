# Deployments for work pools. docs/nightly.md has the commands.
name: deepcoder-pipeline
pull: [] # the package is installed where the worker runs

definitions:
  flow: &flow
    entrypoint: deepcoder.flows.flow:pipeline
  nights: &nights
    - cron: "0 1 * * *"
      timezone: UTC
  process: &process
    name: deepcoder-process
  docker: &docker
    name: deepcoder-docker
    job_variables:
      image: deepcoder-worker
      image_pull_policy: Never
      volumes: ["deepcoder-data:/data"]
      container_create_kwargs:
        shm_size: 16g
        device_requests: [{ Driver: nvidia, Count: -1, Capabilities: [[gpu]] }]

deployments:
  - <<: *flow
    name: process
    work_pool: *process
    parameters: { config: starter, workspace: ~/deepcoder-workspace }
  - <<: *flow
    name: process-nightly
    work_pool: *process
    parameters: { config: starter, workspace: ~/deepcoder-workspace, continue_training: true }
    schedules: *nights
  - <<: *flow
    name: docker
    work_pool: *docker
    parameters: { config: deepcoder-1.5b, workspace: /data/workspace }
  - <<: *flow
    name: docker-nightly
    work_pool: *docker
    parameters: { config: deepcoder-1.5b, workspace: /data/workspace, continue_training: true }
    schedules: *nights
