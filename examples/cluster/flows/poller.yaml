# Active/standby: every node has this flow, and one of them polls. `meta.epoch` rises with each takeover.
id: poller
name: Active/standby poller
modules:
  tick:
    type: timer
    every: 2s
    start: singleNode
  poll:
    type: log
    from: tick
    text: "Poll {{ meta.tick }} of epoch {{ meta.epoch }}"
