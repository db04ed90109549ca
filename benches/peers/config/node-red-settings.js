// Node-RED has no setting that turns Nagle's algorithm off on its MQTT socket.
if (process.env.NO_DELAY === "true") {
    const net = require("net");
    const connect = net.createConnection;
    net.createConnection = (...args) => connect(...args).setNoDelay(true);
}

module.exports = {
    uiHost: "127.0.0.1",
    uiPort: Number(process.env.HTTP_PORT),
    httpAdminRoot: false,
    credentialSecret: false,
    telemetry: { enabled: false, updateNotification: false },
    externalModules: { autoInstall: false },
    runtimeSyncDelivery: process.env.SYNC_DELIVERY === "true",
};
