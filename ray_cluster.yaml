# A CPU head and spot GPU workers on AWS, for `ray up` from the top of this checkout. docs/cluster.md has the steps.
# Replace each <PLACEHOLDER>, then run `kshot cluster check ray_cluster.yaml`.
cluster_name: kshot
max_workers: 8
upscaling_speed: 8
idle_timeout_minutes: 5
auth_mode: token

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false  # so that `ray down` leaves no disks to pay for

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    max_workers: 0
    resources: {CPU: 0}  # it trains nothing, and keeps the data and the study's folder
    node_config:
      InstanceType: m6i.2xlarge
      # Ubuntu 24.04 with NVIDIA's driver, such as the Deep Learning Base AMI. Ray's default has too old a Python.
      ImageId: &image <AMI_ID>
      # SSH from your address, and everything from the group itself. One that Ray makes opens SSH to the world.
      SecurityGroupIds: &groups [<SECURITY_GROUP_ID>]
      MetadataOptions: &metadata {HttpTokens: required}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 500, VolumeType: gp3, Encrypted: true}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g6.xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      SecurityGroupIds: *groups
      MetadataOptions: *metadata
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}}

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
  - sudo apt-get -o DPkg::Lock::Timeout=600 update -qq
  - sudo apt-get -o DPkg::Lock::Timeout=600 install -y -qq python3-venv tmux
  - python3 -m venv ~/kshot-env
  - grep -q kshot-env ~/.bashrc || echo 'export PATH="$HOME/kshot-env/bin:$PATH" RAY_AUTH_MODE=token' >> ~/.bashrc
  - cd ~/kshot && ~/kshot-env/bin/pip install --constraint constraints.txt --editable '.[cluster]' 'ray==2.61.0'
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_USAGE_STATS_REPORT_URL=off: ray start --head --port=6379 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
