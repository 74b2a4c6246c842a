//! Feeds the decoders of JavaScript's data bytes that are made up. What they take must come back the same.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::data::Data;

fn survives(data: &Data) {
    let encode = |data: &Data| {
        let mut bytes = Vec::new();
        data.encode(&mut bytes);
        bytes
    };
    data.print(true, &mut Vec::new());
    assert_eq!(encode(&Data::decode(&encode(data)).unwrap()), encode(data));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn stored_bytes(bytes in prop::collection::vec(prop_oneof![0..3u8, 0xF5..=0xFFu8, any::<u8>()], 0..40)) {
        if let Ok(data) = Data::decode(&bytes) {
            data.print(true, &mut Vec::new());
            prop_assert!(matches!(data, Data::Text(_)) || bytes[0] > 0xF5);
        }
    }

    #[test]
    fn replies_from_a_tab(items in prop::collection::vec(r#"\["[lonf]"|\["n","-?[0-9]{0,25}"\]|\[\]|"[\\ué\x00a]?"|-?[0-9]e-?[0-9]{1,3}|null|true"#, 1..6), closed in 0..4usize) {
        if let Ok(data) = serde_json::from_str::<Data>(&(items.join(",") + &"]".repeat(closed))) {
            survives(&data);
            prop_assert_eq!(serde_json::from_str::<Data>(&serde_json::to_string(&data).unwrap()).unwrap(), data);
        }
    }
}
