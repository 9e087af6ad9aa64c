# The course for conda users:
#
#     conda env create -f environment.yml
#     conda activate vllm-tuning-lab
#     tunelab lab
#
# vllm is not listed here. It comes by `tunelab engine install 0.9.2`, which gives each release
# an environment of its own, because V0 and current releases cannot share one.
name: vllm-tuning-lab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pip:
      # jupyterlab, openai, matplotlib, pandas, nbval, papermill and the rest, all pinned
      - -r requirements.txt
      - -e .
