# A weekly audit on serverless compute. See docs/clusters.md.
#   databricks bundle deploy --var ratings=main.shop.ratings --var output=main.audits \
#     --var scratch=/Volumes/main/private/scratch --var time=rated_at
bundle:
  name: hcf-spark

variables:
  ratings:
    description: Table or path of the ratings.
  output:
    description: Schema for the results. It must exist.
  scratch:
    description: Volume for temporary tables. They hold the ratings, so keep it from the readers of the results.
  time:
    description: Column that says when a rating was given.
  config:
    description: The settings, such as the names of the columns.
    default: ${workspace.file_path}/conf/example.yaml

artifacts:
  wheel:
    type: whl
    path: .
    dynamic_version: true # serverless compute caches a wheel by its version
    build: python3 -m pip wheel --no-deps --wheel-dir dist .

resources:
  jobs:
    audit:
      name: hcf-spark audit
      schedule:
        quartz_cron_expression: 0 0 5 ? * MON
        timezone_id: UTC
      environments:
        - environment_key: audit
          spec:
            environment_version: "4"
            dependencies:
              - ./dist/*.whl
      tasks:
        - task_key: audit
          environment_key: audit
          max_retries: 2
          python_wheel_task:
            package_name: hcf_spark
            entry_point: hcf-spark-task
            parameters:
              - run
              - ${var.ratings}
              - --config=${var.config}
              - --output=${var.output}
              - --scratch=${var.scratch}
              - --time=${var.time}
              # The same in every retry of one job run, so that a retry leaves one copy.
              - --run-id=job-{{job.run_id}}
        - task_key: cases
          depends_on:
            - task_key: audit
          environment_key: audit
          python_wheel_task:
            package_name: hcf_spark
            entry_point: hcf-spark-task
            parameters:
              - cases
              - ${var.output}

targets:
  dev:
    default: true
    mode: development # pauses the schedule
  prod:
    mode: production
    workspace:
      root_path: /Workspace/Users/${workspace.current_user.userName}/.bundle/${bundle.name}/${bundle.target}
