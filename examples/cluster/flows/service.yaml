# A clustered service: the sender does not wait. Replies and remote failures come back by ports of their own.
id: readings
name: Clustered service
modules:
  readings:
    type: http-in
    path: /readings
  ask:
    type: cluster-send
    from: readings
    target: grading
    wait: false
  graded:
    type: log
    from: ask.reply
    text: "Graded {{ data.temp_c }} as {{ data.grade }}"
  complain:
    type: log
    from: ask.failed
    level: warn
    text: "Not graded: {{ crosser.message }}"

  work:
    type: cluster-in
    group: grading
  grade:
    type: map
    from: work
    set:
      data.grade: "data.temp_c > 80 ? 'hot' : 'fine'"
  done:
    type: reply
    from: grade
