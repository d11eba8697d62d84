//! The node's name and addresses.

use std::net::{IpAddr, ToSocketAddrs};
use std::time::Duration;

use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::InterfaceFlags;

use super::{deadline, node_name};
use crate::model::doctor_facts::{ChosenAddress, Resolution};
use crate::model::environment::Environment;

/// A resolver's first time-out is 5 s, which every rank would have to wait.
const TIMEOUT: Duration = Duration::from_secs(4);

/// Looks up the node's own name, as MPI libraries do.
pub fn resolve_own_name() -> Resolution {
    let look_up = || match (node_name(), 0).to_socket_addrs().map(|mut found| found.all(|at| at.ip().is_loopback())) {
        Ok(true) => Resolution::Loopback,
        Ok(false) => Resolution::Routable,
        Err(error) => Resolution::Error(error.to_string().rsplit(": ").next().unwrap_or_default().to_owned()),
    };
    deadline::within(TIMEOUT, look_up).unwrap_or(Resolution::Hung)
}

/// The addresses on which a job with these variables would have other nodes reach this one.
pub(crate) fn chosen(env: &Environment) -> Vec<ChosenAddress> {
    let interfaces: Vec<_> = addresses().into_iter().chain([("lo".into(), "127.0.0.1".into())]).collect();
    let by_setting = ["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", "FI_TCP_IFACE"].into_iter().filter_map(|name| {
        let list = env.get(name).filter(|list| !list.is_empty())?;
        let found = interfaces.iter().find(|(interface, _)| selects(list, interface, name.starts_with("NCCL")));
        Some(ChosenAddress { setting: Some(format!("{name}={list}")), address: found.and_then(|it| it.1.parse().ok()) })
    });
    let look_up = || (node_name(), 0).to_socket_addrs().ok()?.map(|at| at.ip()).find(|ip| !ip.is_loopback());
    let by_name =
        deadline::within(TIMEOUT, look_up).flatten().map(|ip| ChosenAddress { setting: None, address: Some(ip) });
    by_setting.chain(by_name).collect()
}

/// In NCCL's lists a name is a prefix, unless the list starts with `=`, and `^` before all that turns the list round.
fn selects(list: &str, interface: &str, is_nccls: bool) -> bool {
    let (is_inverse, list) = list.strip_prefix('^').filter(|_| is_nccls).map_or((false, list), |rest| (true, rest));
    let (is_prefix, list) = list.strip_prefix('=').map_or((is_nccls, list), |rest| (false, rest));
    is_inverse != list.split(',').any(|name| interface == name || is_prefix && interface.starts_with(name))
}

/// The interface and address of whatever is up and might lead to another node.
pub fn addresses() -> Vec<(String, String)> {
    let usable = |interface: InterfaceAddress| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|at| IpAddr::from(at.ip()));
        let v6 = address.as_sockaddr_in6().map(|at| at.ip()).filter(|ip| !ip.is_unicast_link_local());
        let is_up = interface.flags.contains(InterfaceFlags::IFF_UP);
        let leads_out = is_up && !interface.flags.contains(InterfaceFlags::IFF_LOOPBACK);
        leads_out.then_some((interface.interface_name, v4.or(v6.map(IpAddr::from))?.to_string()))
    };
    getifaddrs().into_iter().flatten().filter_map(usable).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_nccl_takes_prefixes_and_exclusions() {
        let lists = ["hsn", "=hsn", "=eth0,hsn0", "^hsn", "^=hsn", "^lo,docker"];
        assert_eq!(lists.map(|list| selects(list, "hsn0", true)), [true, false, true, false, true, true]);
        assert_eq!(["hsn", "eth0,hsn0"].map(|list| selects(list, "hsn0", false)), [false, true]);
    }
}
