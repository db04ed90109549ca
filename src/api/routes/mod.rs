//! The table of routes. Their handlers are in a file per subject.

mod backup;
mod cluster;
mod flows;
mod letters;
mod messages;
mod metrics;
mod modules;
mod mqtt;
pub mod node;

use actix_web::http::Method;

use super::route::Route;

#[rustfmt::skip]
pub fn all() -> Vec<Route> {
    use Method as M;
    vec![
        Route::new(M::GET,    "/health", node::health, "Whether flows are started and listeners are open").open(),
        Route::new(M::GET,    "/metrics", metrics::scrape, "Metrics for Prometheus"),
        Route::new(M::GET,    "/api/openapi.json", node::openapi, "This document"),
        Route::new(M::GET,    "/api/node", node::show, "The node, its disk and its broker"),
        Route::new(M::GET,    "/api/catalog", node::catalog, "The types of module"),
        Route::new(M::GET,    "/api/schema", node::schema, "The JSON Schema of flow files"),
        Route::new(M::GET,    "/api/logs", node::logs, "The latest lines of the log"),
        Route::new(M::POST,   "/api/backup", backup::stream, "A backup of the store and the archives"),

        Route::new(M::GET,    "/api/flows", flows::list, "List the flows"),
        Route::new(M::GET,    "/api/flows/{flow}", flows::show, "A flow, with its file"),
        Route::new(M::PUT,    "/api/flows/{flow}", flows::deploy, "Deploy a flow, and wait until it runs"),
        Route::new(M::DELETE, "/api/flows/{flow}", flows::delete, "Delete a flow"),
        Route::new(M::POST,   "/api/flows/{flow}/start", flows::start, "Start a flow"),
        Route::new(M::POST,   "/api/flows/{flow}/stop", flows::stop, "Stop a flow, across restarts too"),
        Route::new(M::GET,    "/api/flows/{flow}/versions", flows::versions, "List its versions, newest first"),
        Route::new(M::POST,   "/api/flows/{flow}/rollback", flows::rollback, "Deploy an earlier version again"),

        Route::new(M::GET,    "/api/modules", modules::list_all, "List the modules of every flow"),
        Route::new(M::GET,    "/api/flows/{flow}/modules", modules::list, "List a flow's modules"),
        Route::new(M::GET,    "/api/flows/{flow}/modules/{module}", modules::show, "A module"),
        Route::new(M::POST,   "/api/flows/{flow}/modules/{module}/start", modules::start, "Start a module"),
        Route::new(M::POST,   "/api/flows/{flow}/modules/{module}/stop", modules::stop, "Stop a module"),

        Route::new(M::GET,    "/api/flows/{flow}/modules/{module}/messages", messages::list, "List a persistent queue"),
        Route::new(M::DELETE, "/api/flows/{flow}/modules/{module}/messages", messages::delete_all, "Empty the queue"),
        Route::new(M::GET,    "/api/flows/{flow}/modules/{module}/messages/{id}", messages::show, "A queued message"),
        Route::new(M::DELETE, "/api/flows/{flow}/modules/{module}/messages/{id}", messages::delete, "Delete a message"),
        Route::new(M::POST,   "/api/flows/{flow}/modules/{module}/messages/{id}/deadletter", messages::dead_letter,
                              "Move a queued message to the dead letters"),

        Route::new(M::GET,    "/api/flows/{flow}/deadletters", letters::list, "List dead letters, oldest first"),
        Route::new(M::DELETE, "/api/flows/{flow}/deadletters", letters::delete_many, "Delete dead letters"),
        Route::new(M::GET,    "/api/flows/{flow}/deadletters/{id}", letters::show, "A dead letter"),
        Route::new(M::DELETE, "/api/flows/{flow}/deadletters/{id}", letters::delete, "Delete a dead letter"),
        Route::new(M::POST,   "/api/flows/{flow}/deadletters/restore", letters::restore, "Queue dead letters again"),
        Route::new(M::GET,    "/api/flows/{flow}/deadletters/export", letters::export, "Dead letters as NDJSON"),
        Route::new(M::POST,   "/api/flows/{flow}/deadletters/import", letters::import, "Import an export or archive"),

        Route::new(M::GET,    "/api/cluster", cluster::show, "The cluster's nodes, zones and partitions"),
        Route::new(M::POST,   "/api/cluster/nodes/{node}/drain", cluster::drain, "Move a node's work to the others"),
        Route::new(M::POST,   "/api/cluster/nodes/{node}/resume", cluster::resume, "Let a drained node take work"),

        Route::new(M::GET,    "/api/mqtt/sessions", mqtt::list, "List the broker's sessions"),
        Route::new(M::DELETE, "/api/mqtt/sessions/{clientId}", mqtt::delete, "Delete a session and its messages"),
    ]
}
