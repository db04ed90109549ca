# Sends hot readings to a web service. While that is away they wait on disk, for days if need be.
#
#   CLOUD_URL=https://example.com millrace run examples/press-line.yaml
id: press-line
name: Press line
modules:
  sensors:
    type: mqtt-in
    topic: plant/+/telemetry
  web:
    type: http-in
    path: /telemetry
  hot:
    type: filter
    from: [sensors, web]
    when: data.temp_c > 50
  shape:
    type: map
    from: hot
    set:
      data.temp_f: data.temp_c * 1.8 + 32
      data.device_id: data.device
    remove: [data.device]
  cloud:
    type: http-request
    from: shape
    url: "${env:CLOUD_URL}/devices/{{ data.device_id }}"
    retry: { max: 3, delay: 1s }
  dashboard:
    type: mqtt-out
    from: shape
    topic: "hot/{{ data.device_id }}"
