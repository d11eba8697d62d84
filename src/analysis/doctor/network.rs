//! The checks of names, interfaces and fabric ports.

use std::collections::{BTreeMap, BTreeSet};

use super::sheet::Sheet;
use super::subject::Subject;
use super::transports::selects;
use crate::model::doctor_facts::{NodeFacts, Port, Reached, Resolution};
use crate::model::doctor_report::Status;
use crate::model::launcher::{LauncherKind, MpiFamily};

const NO_DEVICE: &str = "there is no RDMA or CXI device";

pub fn check(subject: &Subject) -> [Sheet<'_>; 5] {
    [host_name(subject), interfaces(subject), between_nodes(subject), ports(subject), firmware(subject)]
}

fn host_name(subject: &Subject) -> Sheet<'_> {
    let is_alone = subject.nodes.len() == 1;
    // On one node, most libraries do without the name.
    let unresolved = if is_alone { Status::Warn } else { Status::Fail };
    let sheet = Sheet::by_node("hostname-resolution", subject, |sheet, node, facts| match &facts.resolution {
        Resolution::Routable => sheet.add(node, Status::Ok, "the host name resolves"),
        Resolution::Loopback if is_alone => {
            sheet.add(node, Status::Ok, "the host name resolves, to loopback, which serves one node")
        }
        Resolution::Loopback => {
            sheet.add(node, Status::Warn, "the host name resolves to loopback, which other nodes cannot reach")
        }
        Resolution::Error(why) => sheet.add(node, unresolved, format!("the host name does not resolve: {why}")),
        Resolution::Hung => sheet.add(node, unresolved, "looking up the host name gives no answer"),
    });
    sheet.with_advice("Have the node's name and address put in /etc/hosts. In a container, bind the host's /etc/hosts.")
}

fn interfaces(subject: &Subject) -> Sheet<'_> {
    if subject.described().count() < 2 {
        return Sheet::skipped("wrong-interface", "it takes two nodes to compare");
    }
    let mut holders: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for (node, facts) in subject.described() {
        for (_, address) in &facts.addresses {
            holders.entry(address).or_default().insert(&node.name);
        }
    }
    let mut suspects = BTreeSet::new();
    let mut sheet = Sheet::by_node("wrong-interface", subject, |sheet, node, facts| {
        let is_repeated = |address: &str| holders.get(address).is_some_and(|nodes| nodes.len() > 1);
        let repeated: Vec<_> = facts.addresses.iter().filter(|(_, address)| is_repeated(address)).collect();
        for (interface, address) in &repeated {
            let detail = format!("{interface} has the address {address} on several nodes");
            if is_left_out(facts, interface) {
                sheet.add(node, Status::Ok, format!("{detail}, and the variables that are set leave it out"));
            } else {
                sheet.add(node, Status::Warn, format!("{detail}, so a connection to it reaches the caller's own"));
                suspects.insert(interface.as_str());
            }
        }
        if repeated.is_empty() {
            sheet.add(node, Status::Ok, "no address is on two nodes");
        }
    });
    if !suspects.is_empty() {
        let list = suspects.into_iter().collect::<Vec<_>>().join(",");
        if subject.may_be(MpiFamily::OpenMpi) {
            let current = |name| subject.described().find_map(|(_, facts)| facts.variable(name));
            let kept = current("OMPI_MCA_btl_tcp_if_exclude").unwrap_or("lo");
            // MPI_Init aborts when both lists are set.
            sheet.advise(match current("OMPI_MCA_btl_tcp_if_include") {
                Some(_) => format!("For Open MPI over TCP, take {list} out of OMPI_MCA_btl_tcp_if_include."),
                None => format!(
                    "For Open MPI over TCP, set OMPI_MCA_btl_tcp_if_exclude={kept},{list}, \
                     unless the site's files set btl_tcp_if_include: MPI_Init aborts with both."
                ),
            });
        }
        sheet.advise("Name the right interface in UCX_NET_DEVICES for UCX, or in FI_TCP_IFACE for libfabric.");
    }
    sheet
}

fn between_nodes(subject: &Subject) -> Sheet<'_> {
    let is_alone = subject.nodes.len() == 1;
    let sheet = Sheet::by_node("node-to-node", subject, |sheet, node, facts| {
        for (setting, address) in
            facts.chosen_addresses.iter().filter_map(|it| Some((it.setting.as_ref()?, it.address)))
        {
            match address {
                None => sheet.add(node, Status::Fail, format!("{setting} names no interface that has an address")),
                Some(address) if address.is_loopback() && !is_alone => {
                    sheet.add(node, Status::Fail, format!("{setting} chooses loopback, which no other node reaches"));
                }
                Some(_) => {}
            }
        }
        let Some((other, reached)) = node.reached.as_ref().filter(|(_, reached)| !reached.is_empty()) else {
            let why = if is_alone { "it takes two nodes" } else { "no connection to another node could be tried" };
            return sheet.add(node, Status::Skipped, why);
        };
        for (chosen, reached) in reached {
            let by = chosen.setting.as_ref().map_or("by its host name".into(), |setting| format!("with {setting}"));
            // MPI may never use TCP, which a firewall may then close.
            let is_needed = chosen.setting.is_some() || subject.launcher == Some(LauncherKind::Torchrun);
            match (reached, chosen.address) {
                (Reached::No(why), Some(address)) => {
                    let status = if is_needed { Status::Fail } else { Status::Warn };
                    sheet.add(node, status, format!("cannot reach {other} at {address}, {by}: {why}"));
                }
                (Reached::Yes, _) => sheet.add(node, Status::Ok, format!("reaches another node {by}")),
                _ => sheet.add(node, Status::Skipped, format!("the other node was not listening {by}")),
            }
        }
    });
    sheet.with_advice(
        "Name an interface that connects the nodes, which `ip -br address` lists, in NCCL_SOCKET_IFNAME, \
         GLOO_SOCKET_IFNAME or FI_TCP_IFACE.",
    )
}

fn is_left_out(facts: &NodeFacts, interface: &str) -> bool {
    let including = ["OMPI_MCA_btl_tcp_if_include", "UCX_NET_DEVICES", "FI_TCP_IFACE"];
    facts.variable("OMPI_MCA_btl_tcp_if_exclude").is_some_and(|list| selects(Some(list), &[interface]))
        || including.into_iter().any(|name| !selects(facts.variable(name), &[interface, "all"]))
}

fn ports(subject: &Subject) -> Sheet<'_> {
    let all = subject.described().flat_map(|(_, facts)| &facts.ports);
    let in_use: BTreeSet<&str> = all.filter(|port| port.is_active()).map(|port| port.name.as_str()).collect();
    Sheet::by_node("fabric-ports", subject, |sheet, node, facts| {
        let active: Vec<&Port> = facts.ports.iter().filter(|port| port.is_active()).collect();
        let describe = |port: &Port| match port.rate.as_ref().filter(|_| port.is_active()) {
            Some(rate) => format!("{} is {} at {rate}", port.name, port.state),
            None => format!("{} is {}", port.name, port.state),
        };
        let listed = facts.ports.iter().map(describe).collect::<Vec<_>>().join(", ");
        let lacks_one = in_use.iter().any(|name| !active.iter().any(|port| port.name == *name));
        let (status, detail) = match (facts.ports.is_empty(), active.is_empty()) {
            (true, _) if in_use.is_empty() => (Status::Skipped, NO_DEVICE.to_owned()),
            (true, _) => (Status::Fail, format!("{NO_DEVICE}, and other nodes have an active one")),
            (_, true) if in_use.is_empty() => (Status::Warn, format!("no port is active: {listed}")),
            (_, true) => (Status::Fail, format!("no port is active, unlike on other nodes: {listed}")),
            _ if lacks_one => (Status::Warn, format!("a port that other nodes use is not active: {listed}")),
            _ => (Status::Ok, listed),
        };
        if status >= Status::Warn {
            sheet.advise(
                "Leave those nodes out of the job, and ask the site to check their links and the subnet manager.",
            );
        }
        sheet.add(node, status, detail);
        for file in active.iter().filter_map(|port| port.closed_file.as_ref()) {
            sheet.add(node, Status::Warn, format!("the ranks cannot open {file}, so MPI cannot use that device"));
            sheet.advise("Bind the device's file into the container, or ask the site for access to it.");
        }
    })
}

fn firmware(subject: &Subject) -> Sheet<'_> {
    let mut versions: BTreeMap<&Option<String>, BTreeSet<&str>> = BTreeMap::new();
    for port in subject.described().flat_map(|(_, facts)| &facts.ports) {
        versions.entry(&port.model).or_default().extend(port.firmware.as_deref());
    }
    let sheet = Sheet::by_node("fabric-firmware", subject, |sheet, node, facts| {
        if facts.ports.is_empty() {
            sheet.add(node, Status::Skipped, NO_DEVICE);
        }
        for port in &facts.ports {
            let model = port.model.as_deref().unwrap_or("the device");
            let is_mixed = versions.get(&port.model).is_some_and(|versions| versions.len() > 1);
            match &port.firmware {
                None => sheet.add(node, Status::Skipped, format!("{} reports no firmware version", port.name)),
                Some(version) if is_mixed => {
                    sheet.add(node, Status::Warn, format!("{model} has firmware {version}, and others differ"))
                }
                Some(version) => sheet.add(node, Status::Ok, format!("{model} has firmware {version}")),
            }
        }
    });
    sheet.with_advice("Ask the site to bring the devices to one firmware version.")
}
