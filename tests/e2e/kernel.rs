//! What needs a kernel of its own: a real NFS mount, and verbs over soft RoCE. All are slow.

use serde_json::Value;

use crate::support::{DoctorReport, Sandbox};

const USER: &str = "PATH=$PWD/../bin:$PATH
    user() { setpriv --reuid 65534 --regid 65534 --clear-groups env HOME=$PWD \"$@\"; }";

fn stored(sandbox: &Sandbox, name: &str) -> Value {
    sandbox.shell(&format!("cat {name}")).json()
}

#[test]
#[ignore = "slow: boots a kernel under qemu"]
fn on_nfs_a_cold_trial_crosses_the_network_and_a_stale_handle_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("server.sh", include_str!("../programs/nfs_server.sh"));
    let lines = format!(
        "{USER}; source ./server.sh; mkdir -m 777 /srv/export/app /srv/export/doomed /mnt/stale
        user launchprobe run --launcher local -n 1 --at nfs=/mnt/nfs/app --no-in-place --cache cold,warm --trials 1 \
            --format json -- /bin/true >run.json
        mount --bind /mnt/nfs/doomed /mnt/stale; rmdir /srv/export/doomed; touch /mnt/stale/x
        user launchprobe doctor --launcher local -n 1 --at /mnt/stale --format json >doctor.json
        user launchprobe run --launcher local -n 1 --at /mnt/stale -- /bin/true"
    );
    let Some(finished) = sandbox.in_vm(&lines) else { return };
    finished.exits(2).prints("its mount is stale").prints("ask the site's staff");
    DoctorReport::from(sandbox.shell("cat doctor.json")).says("stale-handle", "fail", &["/mnt/stale"]);

    let run = stored(&sandbox, "run.json");
    let filesystem = run["locations"].to_string();
    assert!(["\"kind\":\"nfs\"", "vers=4.2", "hard"].iter().all(|fact| filesystem.contains(fact)), "{filesystem}");
    let counted = |cell: usize, name: &str| run["cells"][cell]["counters"][name].as_f64().unwrap_or(0.0) as u64;
    let size = std::fs::metadata("/bin/true").unwrap().len();
    assert_eq!(run["cells"][0]["cache_state"], "verified");
    assert!(counted(0, "nfs.server_read_bytes") >= size / 2 && counted(0, "net.rx_bytes") >= size / 2, "{run:#}");
    assert_eq!(counted(1, "nfs.server_read_bytes"), 0);
}

#[test]
#[ignore = "slow: boots a kernel under qemu"]
fn over_verbs_the_workloads_pass_and_a_low_locked_memory_limit_is_found_and_cured() {
    let sandbox = Sandbox::new();
    let Some(_) = sandbox.mpich_probe() else { return };
    let lines = format!(
        "{USER}; for module in dummy crc32_generic rdma_rxe rdma_ucm; do modprobe $module; done
        ip link add d0 type dummy; ip address add 10.79.0.1/24 dev d0; ip link set d0 up
        rdma link add rxe0 type rxe netdev d0; chmod 666 /dev/infiniband/*; ulimit -l unlimited
        # With its default, the IPv4 address, UCX drops the datagrams that soft RoCE loops back.
        export UCX_IB_GID_INDEX=0 UCX_TLS=rc,self UCX_NET_DEVICES=rxe0:1 MPIR_CVAR_NOLOCAL=1
        run='launchprobe run --launcher hydra -n 2 --storm none --no-discover --cache warm --format json'
        few=iterations=2:sizes=8B+64KiB
        user $run --timeout 60s --trials 1 --workload gather:$few,collectives:$few,fork:$few >passes.json
        rdma statistic show link rxe0/1 >sent
        ulimit -S -l 64; unset UCX_TLS UCX_NET_DEVICES MPIR_CVAR_NOLOCAL
        user $run --timeout 15s --trials 2 --only --workload gather:$few --out low >low.json
        user launchprobe narrow low --for cure --format json >cure.json"
    );
    let Some(finished) = sandbox.in_vm(&lines) else { return };
    assert_eq!(stored(&sandbox, "passes.json")["verdict"], "healthy", "{finished}");
    sandbox.shell("grep -o 'sent_pkts [0-9]*' sent | awk '{ exit $2 < 100 }'").exits(0);
    let low = stored(&sandbox, "low.json");
    assert_eq!(low["causes"][0]["id"], "memory-registration", "{low:#}");
    let cure = stored(&sandbox, "cure.json");
    assert_eq!(cure["cure"]["env"]["UCX_TLS"], "^ib", "{cure:#}");
}
