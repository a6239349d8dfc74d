//! Reads `peers`: where a replica serves the others, when the default will not do.

use crate::config::model::Peers;
use crate::config::parse::{ConfigSection, address, keys};

keys! {
    pub mod key {
        /// Where a replica serves the others. By default it is a free port on the address by which
        /// this host reaches Redis.
        LISTEN = "listen": Text;
        /// The IP address and port that the others connect to, if not that of `peers.listen`.
        ADVERTISE = "advertise": Text;
    }
}

pub fn read(mut section: ConfigSection, has_state: bool) -> Peers {
    let (listen, advertise) = (section.get(key::LISTEN), section.get(key::ADVERTISE));
    section.finish();
    if let Some(field) = listen.or(advertise).filter(|_| !has_state) {
        field.report_needs("`peers` needs `state`, since only replicas have peers");
    }
    let listen = listen.and_then(|field| field.parse(address::socket));
    let advertise = advertise.and_then(|field| match field.parse(address::socket)? {
        address if address.ip().is_unspecified() || address.port() == 0 => {
            field.reject("must be an address and a port that other replicas can connect to")
        }
        _ if listen.is_none_or(|listen| listen.port() == 0) => {
            field.reject("needs `peers.listen` with a fixed port")
        }
        address => Some(address),
    });
    Peers { listen, advertise }
}
