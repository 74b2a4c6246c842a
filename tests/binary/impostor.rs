//! A peer that speaks the admission protocol by hand, and tries to get in with a node's own proof.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

use futures::channel::mpsc;
use futures::{AsyncReadExt, AsyncWriteExt, StreamExt};
use libp2p::core::muxing::{StreamMuxerBox, StreamMuxerExt, SubstreamBox};
use libp2p::core::transport::{Boxed, DialOpts, ListenerId, PortUse};
use libp2p::core::{Endpoint, upgrade};
use libp2p::identity::Keypair;
use libp2p::{Multiaddr, PeerId, Transport, noise, tcp, yamux};
use mr_job::protocol::{Hash, frame};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::support::*;

#[derive(Serialize, Deserialize)]
struct Hello {
    version: u32,
    proof: Hash,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Refusal {
    OtherKey,
    OtherVersion(u32),
}

fn transport(identity: &Keypair) -> Boxed<(PeerId, StreamMuxerBox)> {
    let tcp = tcp::tokio::Transport::new(tcp::Config::new()).upgrade(upgrade::Version::V1);
    tcp.authenticate(noise::Config::new(identity).unwrap()).multiplex(yamux::Config::default()).boxed()
}

/// Keeps a connection going, and gives the streams that the node opens.
fn drive(mut muxer: StreamMuxerBox) -> mpsc::UnboundedReceiver<SubstreamBox> {
    let (sender, streams) = mpsc::unbounded();
    tokio::spawn(poll_fn(move |context| {
        while let Ok(stream) = std::task::ready!(muxer.poll_inbound_unpin(context)) {
            let _ = sender.unbounded_send(stream);
        }
        Poll::Ready(())
    }));
    streams
}

async fn send(stream: &mut SubstreamBox, message: &impl Serialize) {
    let _ = stream.write_all(&frame(message)).await;
}

/// `None` if the node hangs up instead.
async fn receive<T: DeserializeOwned>(stream: &mut SubstreamBox) -> Option<T> {
    let mut len = [0; 4];
    stream.read_exact(&mut len).await.ok()?;
    let mut message = vec![0; u32::from_be_bytes(len) as usize];
    stream.read_exact(&mut message).await.ok()?;
    Some(cbor4ii::serde::from_slice(&message).unwrap())
}

/// Says hello as a client, carries on whatever the answer, and returns that and the API's first word.
async fn knock(
    identity: &Keypair,
    address: &str,
    hello: impl Fn(PeerId) -> Hello,
) -> (Result<(), Refusal>, Option<u32>) {
    let address: Multiaddr = format!("/ip4/{}", address.replace(':', "/tcp/")).parse().unwrap();
    let options = DialOpts { role: Endpoint::Dialer, port_use: PortUse::New };
    let (node, mut muxer) = transport(identity).dial(address, options).unwrap().await.unwrap();
    let mut first = poll_fn(|context| muxer.poll_outbound_unpin(context)).await.unwrap();
    let mut api = poll_fn(|context| muxer.poll_outbound_unpin(context)).await.unwrap();
    let _streams = drive(muxer);

    send(&mut first, &hello(node)).await;
    let answer = receive::<Result<Hash, Refusal>>(&mut first).await.unwrap();
    send(&mut first, &"Client").await;
    send(&mut api, &"Api").await;
    (answer.map(drop), receive(&mut api).await)
}

#[tokio::test(flavor = "multi_thread")]
async fn an_echo_of_a_nodes_own_proof_opens_nothing() {
    let (mut lab, identity) = (Lab::new(), Keypair::generate_ed25519());
    let mut listener = transport(&identity);
    listener.listen_on(ListenerId::next(), "/ip4/127.0.0.1/tcp/0".parse().unwrap()).unwrap();
    let mut next_event = async || poll_fn(|context| Pin::new(&mut listener).poll(context)).await;
    let own_address = next_event().await.into_new_address().unwrap().to_string();
    let address = lab.start_tcp("a", &format!("--peer 127.0.0.1:{}", own_address.rsplit('/').next().unwrap()));

    // The node dials, and so shows its proof first. It gets the same one back.
    let (_, muxer) = next_event().await.into_incoming().unwrap().0.await.unwrap();
    let mut streams = drive(muxer);
    let mut first = streams.next().await.unwrap();
    let Hello { version, proof } = receive(&mut first).await.unwrap();
    send(&mut first, &Ok::<_, Refusal>(proof)).await;
    assert_eq!(receive::<String>(&mut first).await, None, "the node says no more");
    assert!(streams.next().await.is_none(), "and hangs up");

    // Nor does that proof work in the other direction.
    assert_eq!(knock(&identity, &address, |_| Hello { version, proof }).await, (Err(Refusal::OtherKey), None));
    assert_eq!(list(&lab.status("a")["nodes"]).count(), 1);

    // The same knock with the key does open the door, unless it is in another version.
    let secret = hex::decode(&std::fs::read_to_string(lab.path("a/key")).unwrap()[4..36]).unwrap();
    let key = blake3::derive_key("mr-node cluster key 1", &secret);
    let me = identity.public().to_peer_id().to_bytes();
    let prove = |node: PeerId| blake3::keyed_hash(&key, &[&b"admission"[..], &me, &node.to_bytes()].concat()).into();
    assert_eq!(knock(&identity, &address, |node| Hello { version, proof: prove(node) }).await, (Ok(()), Some(version)));
    let newer = knock(&identity, &address, |node| Hello { version: version + 1, proof: prove(node) }).await;
    assert_eq!(newer, (Err(Refusal::OtherVersion(version)), None));
    assert!(lab.on("a", "doctor").out.contains("runs another version"));
}

/// Gets through noise, which needs no key, and then fills whatever it is let to.
async fn flood(address: Multiaddr) -> Option<()> {
    let options = DialOpts { role: Endpoint::Dialer, port_use: PortUse::New };
    let (_, mut muxer) = transport(&Keypair::generate_ed25519()).dial(address, options).ok()?.await.ok()?;
    let mut streams = Vec::new();
    for _ in 0..rand::random_range(1..20) {
        streams.push(poll_fn(|context| muxer.poll_outbound_unpin(context)).await.ok()?);
    }
    let (_inbound, bytes) = (drive(muxer), vec![rand::random(); 1 << 20]);
    futures::future::join_all(streams.iter_mut().map(|stream| stream.write_all(&bytes))).await;
    Some(())
}

#[tokio::test(flavor = "multi_thread")]
async fn strangers_that_babble_keep_silent_or_crowd_in_cost_little_and_disturb_no_job() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: Some(most.unwrap_or(10_240).min(10_240)), maximum: most }).unwrap();
    let mut lab = Lab::new();
    let address = lab.start_tcp("a", "--key-file key --slots 1");
    lab.start_tcp("b", &format!("--key-file key --slots 1 --peer {address}"));
    lab.settle();
    let expected = lab.words(1000);
    let id = lab.submit("a", &lab.gated("words --split-lines 100 --reducers 4"));
    lab.reach(&id, 0, 2);
    let (node, term) = (lab.nodes["a"].id().to_string(), lab.status("a")["term"].clone());
    let (before, mut peak, mut crowd) = (anonymous(&node).unwrap(), 0, Vec::new());

    let multiaddr: Multiaddr = format!("/ip4/{}", address.replace(':', "/tcp/")).parse().unwrap();
    for round in 0..3000 {
        let mut socket = tokio::net::TcpStream::connect(&address).await.unwrap();
        let babble: Vec<u8> = rand::random_iter().take([0, 3, 5000][round % 3]).collect();
        let _ = tokio::io::AsyncWriteExt::write_all(&mut socket, &babble).await;
        crowd.push(socket);
        if round % 10 == 0 {
            tokio::spawn(flood(multiaddr.clone()));
        }
        peak = peak.max(anonymous(&node).unwrap());
    }
    // While the crowd still holds on, a client and a new node get in.
    lab.open("all");
    assert_eq!(sorted(&lab.run(&format!("result {id} --node {address} --key-file key")).ok()), expected);
    lab.start_tcp("c", &format!("--key-file key --peer {address}"));
    lab.settle();
    assert!(peak.max(anonymous(&node).unwrap()) < before + (100 << 10), "from {before} KiB to {peak}");
    assert!(attempts(&lab.job(&id)).all(|attempt| attempt["state"] == "done"));
    assert_eq!(lab.status("a")["term"], term);
}
