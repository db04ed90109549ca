# Forwards the plant's messages to a central broker on their own topics, in order. While the link is
# down they wait on disk.
#
#   CENTRAL_BROKER=mqtts://user:password@broker.example.com millrace run examples/store-and-forward.yaml
id: store-and-forward
name: Plant to the central broker
modules:
  plant:
    type: mqtt-in
    topic: plant/#
  central:
    type: mqtt-out
    from: plant
    broker: ${env:CENTRAL_BROKER}
    will: { topic: gateways/plant-1, payload: offline }
