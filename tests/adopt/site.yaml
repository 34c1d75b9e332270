version: v1
mig-configs:
  training:
    - &whole-gpus
      devices: all
      mig-enabled: false

  # Seven small models on most GPUs, and two shared halves on the last
  serving:
    - devices: all
      mig-enabled: true
      mig-devices:
        "1g.18gb": 7
    - <<: *whole-gpus
      devices: [0, 1]
    - devices: [7]
      mig-enabled: true
      mig-devices:
        "1c.3g.71gb": 3
        "3g.71gb": 1

  by-board:
    - device-filter: ["0x233510DE", "0x233B10DE"]
      devices: all
      mig-enabled: true
      mig-devices:
        "4g.71gb": 1
        "1g.18gb+me": 1
    - device-filter: "0x20B010DE"
      devices: [2, 3]
      mig-enabled: true
      mig-devices:
        "2g.10gb": 3
