# Posts a line to a chat webhook when a flow, a module or the node is in trouble, or loses a message.
#
#   WEBHOOK_URL=https://chat.example.com/hooks/abc millrace run examples/alerts.yaml
id: alerts
name: Alerts to chat
modules:
  notifications:
    type: mqtt-in
    topic: $crosser/#
  trouble:
    type: filter
    from: notifications
    when: data.status != "Ok" && data.?flowDefinitionId.orValue("") != "alerts"
  line:
    type: map
    from: trouble
    set:
      data: '{"text": data.status + " on " + meta.topic + ": " + data.reason}'
  webhook:
    type: http-request
    from: line
    url: ${env:WEBHOOK_URL}
    delay: 1s
