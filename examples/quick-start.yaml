# Shows a reading every five seconds, and takes yours:
#
#   curl 127.0.0.1:9090/readings -d '{"device": "press-7", "temp_c": 71.5}'
#   mosquitto_pub -t plant/press-7/telemetry -m '{"device": "press-7", "temp_c": 64}'
#   mosquitto_sub -t 'alerts/#' -v
id: quick-start
name: Quick start
modules:
  simulator:
    type: timer
    every: 5s
    data: { device: simulator, temp_c: 58.5 }
  web:
    type: http-in
    path: /readings
  sensors:
    type: mqtt-in
    topic: plant/+/telemetry
  hot:
    type: filter
    from: [simulator, web, sensors]
    when: data.temp_c > 50
  shape:
    type: map
    from: hot
    set:
      data.temp_f: data.temp_c * 1.8 + 32
  show:
    type: log
    from: shape
  alerts:
    type: mqtt-out
    from: shape
    topic: "alerts/{{ data.device }}"
