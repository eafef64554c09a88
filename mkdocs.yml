site_name: vecgpu
site_dir: build/site
theme: readthedocs

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - platforms.md
  - tutorial.md
  - How to:
      - how-to/train.md
      - how-to/self-play.md
      - how-to/compile.md
      - how-to/debug.md
      - how-to/own-loop.md
      - how-to/sb3.md
      - how-to/rllib.md
      - how-to/rlpyt.md
      - how-to/change-settings.md
      - how-to/many-agents.md
      - how-to/workers.md
      - how-to/save.md
      - how-to/gpu.md
  - Reference:
      - reference/api.md
      - reference/training.md
      - reference/command.md
      - reference/differences.md
      - reference/kernels.md
      - reference/functions.md
      - reference/containers.md
      - reference/objects.md
      - reference/wrappers.md
      - reference/agents.md
      - reference/multi-agent-env.md
      - reference/envs.md
      - reference/array-env.md
      - reference/workers.md
      - reference/snapshots.md
      - reference/cuda.md
  - About:
      - benchmarks.md
      - architecture.md
