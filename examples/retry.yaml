# An order is synced to disk, tried four times a second apart, and then kept as a dead letter.
#
#   ERP_URL=https://erp.example.com/orders millrace run examples/retry.yaml
#   curl 127.0.0.1:9090/orders -d '{"order": 4711}'
#   millrace deadletters list orders
#   millrace deadletters restore orders --all
#
# A letter that nobody restores within persistenceSettings.deadLetterHoursToLive (24) moves to
# data/archive/, from where `millrace deadletters import` brings it back.
id: orders
name: Orders to the ERP
modules:
  orders:
    type: http-in
    path: /orders
  erp:
    type: http-request
    from: orders
    url: ${env:ERP_URL}
    persistent: true
    retry: { max: 3, delay: 1s }
  complain:
    type: log
    from: erp.failed
    level: warn
    text: "Gave up after {{ crosser.attempts }} attempts: {{ crosser.message }}"
