# A clustered workflow: one node takes a request, any node works on it, and the first answers.
id: quotes
name: Clustered workflow
modules:
  request:
    type: http-in
    path: /quotes
    reply: true
  ask:
    type: cluster-send
    from: request
    target: pricing
    queueCapacity: 10
  answer:
    type: reply
    from: ask

  work:
    type: cluster-in
    group: pricing
  price:
    type: map
    from: work
    set:
      data.price: data.parts * 12
  done:
    type: reply
    from: price
