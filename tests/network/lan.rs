//! A LAN of network namespaces.

use std::process::Command;

use crate::support::*;

pub const HOSTS: [&str; 3] = ["a", "b", "c"];

/// Hosts with only loopback, and a switch to plug them into.
pub struct Lan {
    hosts: &'static [&'static str],
    pub lab: Lab,
    prefix: String,
}

impl Lan {
    pub fn unplugged() -> Self {
        Self::of(&HOSTS)
    }

    pub fn of(hosts: &'static [&'static str]) -> Self {
        let lan = Self { hosts, lab: Lab::new(), prefix: format!("mr{:08x}", rand::random::<u32>()) };
        for host in ["switch"].iter().chain(hosts) {
            assert!(Command::new("ip").args(["netns", "add", &lan.namespace(host)]).status().unwrap().success());
            lan.shell(host, "ip link set lo up");
        }
        lan.shell("switch", "ip link add lan up type bridge");
        lan
    }

    pub fn new() -> Self {
        let lan = Self::unplugged();
        HOSTS.iter().for_each(|host| lan.plug(host));
        lan
    }

    /// A cluster of all three.
    pub fn running() -> Self {
        let mut lan = Self::new();
        HOSTS.iter().for_each(|host| lan.start(host, ""));
        lan.lab.settle();
        lan
    }

    pub fn namespace(&self, host: &str) -> String {
        format!("{}-{host}", self.prefix)
    }

    pub fn shell(&self, host: &str, script: &str) {
        let status = Command::new("ip").args(["netns", "exec", &self.namespace(host), "sh", "-ec", script]).status();
        assert!(status.unwrap().success(), "{script}");
    }

    pub fn address(host: &str, network: u8) -> String {
        format!("10.77.{network}.{}", host.as_bytes()[0])
    }

    pub fn plug(&self, host: &str) {
        let namespace = self.namespace(host);
        self.shell(
            "switch",
            &format!("ip link add to-{host} up master lan type veth peer name eth0 netns {namespace}"),
        );
        self.shell(host, &format!("ip address add {}/24 dev eth0; ip link set eth0 up", Self::address(host, 0)));
    }

    /// Has a host's firewall drop the incoming packets that `rule` matches.
    pub fn block(&self, host: &str, rule: &str) {
        let chain = "nft add table ip wall; nft add chain ip wall in '{ type filter hook input priority 0; }'";
        self.shell(host, &format!("{chain}; nft add rule ip wall in {rule} drop"));
    }

    /// Starts a command whose arguments are quoted as for a shell.
    pub fn spawn(&self, host: &str, arguments: &str) -> Process {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.namespace(host), "sh", "-c", &format!("exec {PROGRAM} {arguments}")]);
        Process::start(command.current_dir(self.lab.path("")))
    }

    pub fn start(&mut self, host: &str, options: &str) {
        let key = if options.contains("--key-file") { "" } else { "--key-file key" };
        let node = self.spawn(host, &format!("--data-dir {host} --name {host} --slots 1 {key} {options}"));
        until("a node to start", || node.console().contains(", with "));
        self.lab.nodes.insert(host.to_owned(), node);
    }

    /// Runs a job that needs every node, from a client on another host.
    pub fn runs_a_job(&self, through: &str) {
        let expected = self.lab.words(3000);
        let job = format!(
            "run wordcount words --split-lines 100 --reducers 6 --node {} --data-dir client",
            Self::address(through, 0)
        );
        assert_eq!(sorted(&self.spawn("b", &format!("{job} --key-file key")).wait().ok()), expected);
    }

    #[track_caller]
    pub fn doctor_finds(&self, host: &str, arguments: &str, phrase: &str) {
        let ran = self.lab.on(host, &format!("doctor {arguments}"));
        assert!(ran.code == Some(1) && ran.out.contains(phrase), "{ran:?}");
    }
}

impl Drop for Lan {
    fn drop(&mut self) {
        self.lab.nodes.clear();
        for host in ["switch"].iter().chain(self.hosts) {
            let _ = Command::new("ip").args(["netns", "delete", &self.namespace(host)]).status();
        }
    }
}
