//! The API's own error codes, and which of them each of the runtime's refusals has.

use actix_web::http::StatusCode;
use serde_json::json;
use tokio::task::JoinError;

use crate::backbone::BackboneError;
use crate::cluster::ClusterError;
use crate::ingest::Problem;
use crate::runtime::RuntimeError;
use crate::settings::redact;

macro_rules! codes {
    ($($variant:ident $status:ident $name:literal,)*) => {
        /// Programs depend on these, so a code is never renamed and never changes its status.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Code {
            $($variant,)*
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub fn status(self) -> StatusCode {
                match self {
                    $(Self::$variant => StatusCode::$status,)*
                }
            }
        }
    };
}

codes! {
    BadPath          BAD_REQUEST           "bad-path",
    BadQuery         BAD_REQUEST           "bad-query",
    BadCursor        BAD_REQUEST           "bad-cursor",
    BadBody          BAD_REQUEST           "bad-body",
    BadLine          BAD_REQUEST           "bad-line",
    InvalidFlow      BAD_REQUEST           "invalid-flow",
    WrongId          BAD_REQUEST           "wrong-id",
    Unauthorized     UNAUTHORIZED          "unauthorized",
    ReadOnly         FORBIDDEN             "read-only",
    NoRoute          NOT_FOUND             "no-route",
    NoSuchFlow       NOT_FOUND             "no-such-flow",
    NoSuchModule     NOT_FOUND             "no-such-module",
    NoSuchVersion    NOT_FOUND             "no-such-version",
    NoSuchMessage    NOT_FOUND             "no-such-message",
    NoSuchLetter     NOT_FOUND             "no-such-dead-letter",
    NoSuchSession    NOT_FOUND             "no-such-session",
    NoSuchNode       NOT_FOUND             "no-such-node",
    MethodNotAllowed METHOD_NOT_ALLOWED    "method-not-allowed",
    WouldOrphan      CONFLICT              "would-orphan",
    RouteTaken       CONFLICT              "route-taken",
    NotRunning       CONFLICT              "not-running",
    InHand           CONFLICT              "in-hand",
    TooLarge         PAYLOAD_TOO_LARGE     "too-large",
    StoreFailed      INTERNAL_SERVER_ERROR "store-failed",
    Internal         INTERNAL_SERVER_ERROR "internal",
    NotReady         SERVICE_UNAVAILABLE   "not-ready",
    NoCluster        SERVICE_UNAVAILABLE   "cluster-unreachable",
    NoRoom           INSUFFICIENT_STORAGE  "no-room",
}

impl Code {
    pub(super) fn because(self, detail: impl ToString) -> Problem {
        Problem::new(self.status(), self.as_str(), redact(&detail.to_string()))
    }
}

impl From<RuntimeError> for Problem {
    fn from(error: RuntimeError) -> Self {
        let code = match &error {
            RuntimeError::Invalid(faults) => return Code::InvalidFlow.because(&error).with("faults", json!(faults)),
            RuntimeError::WouldOrphan(held) => return Code::WouldOrphan.because(&error).with("orphans", json!(held)),
            RuntimeError::WrongId { .. } => Code::WrongId,
            RuntimeError::NoSuchFlow(_) | RuntimeError::NotInCluster(_) => Code::NoSuchFlow,
            RuntimeError::NoSuchModule(_) => Code::NoSuchModule,
            RuntimeError::NoSuchVersion { .. } | RuntimeError::NoEarlierVersion(_) => Code::NoSuchVersion,
            RuntimeError::NoSuchMessage(_) => Code::NoSuchMessage,
            RuntimeError::NoSuchLetter(_) => Code::NoSuchLetter,
            RuntimeError::EditOfMany => Code::BadBody,
            RuntimeError::NotALetter(_) => Code::BadLine,
            RuntimeError::InHand(_) => Code::InHand,
            RuntimeError::NotRunning(_) => Code::NotRunning,
            RuntimeError::RouteTaken(_) => Code::RouteTaken,
            RuntimeError::Store(_) => Code::StoreFailed,
            RuntimeError::NoRoom => Code::NoRoom,
            RuntimeError::Cluster(ClusterError::NoSuchNode(_)) => Code::NoSuchNode,
            RuntimeError::Cluster(ClusterError::Backbone(BackboneError::TooLarge { .. })) => Code::TooLarge,
            RuntimeError::Cluster(_) | RuntimeError::OnlyHere(_) => Code::NoCluster,
            RuntimeError::Stopping => Code::NotReady,
        };
        code.because(error)
    }
}

impl From<JoinError> for Problem {
    fn from(_: JoinError) -> Self {
        Code::Internal.because("the request was broken off by a fault in the node: its log has the cause")
    }
}
