# A lab's own machines, for `ray up` from the top of this checkout. docs/cluster.md has the steps.
# Each needs Python 3.11 or newer in the same minor version, rsync, tmux and SSH with your key.
cluster_name: kshot-lab
auth_mode: token

provider:
  type: local
  head_ip: <HEAD_IP>
  worker_ips: [<WORKER_IP>]

auth:
  ssh_user: <USER>
  ssh_private_key: <KEY_FILE>  # Ray copies it to the head, so make a key for this cluster alone

# What an install needs. Mounts go to every node, so data does not belong here.
file_mounts:
  ~/kshot/study: study
  ~/kshot/trainables: trainables
  ~/kshot/search_spaces: search_spaces
  ~/kshot/reports: reports
  ~/kshot/pyproject.toml: pyproject.toml
  ~/kshot/constraints.txt: constraints.txt
  ~/kshot/README.md: README.md
  ~/kshot/LICENSE: LICENSE
rsync_exclude: ["**/__pycache__"]

setup_commands:
  - python3 -m venv ~/kshot-env
  - grep -q kshot-env ~/.bashrc || echo 'export PATH="$HOME/kshot-env/bin:$PATH"' >> ~/.bashrc
  - cd ~/kshot && ~/kshot-env/bin/pip install --constraint constraints.txt --editable '.[cluster]' 'ray==2.61.0'

# These do not first stop Ray, as Ray's defaults do: that would end all of your Ray processes on a shared machine.
head_start_ray_commands:
  - >-
    RAY_USAGE_STATS_REPORT_URL=off: ray start --head --port=6379 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
