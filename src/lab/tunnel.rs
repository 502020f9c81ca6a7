//! BSDRP's tunnel for the lab's gateways.

use anyhow::Result;

use crate::units::Family;
use crate::wire::esp::Cipher;
use crate::wire::lab_addresses::LabAddresses;

/// The scripts that load the SAs and policies: the DUT's, then the reference endpoint's.
pub fn scripts(cipher: Option<Cipher>) -> Result<[String; 2]> {
    let Some(cipher) = cipher else { return Ok(Default::default()) };
    anyhow::ensure!(cipher == Cipher::AesGcm128, "the lab has only aes-gcm-128");
    let mut scripts: [String; 2] = Default::default();
    for (family, spi) in [(Family::Ipv4, 0x1000), (Family::Ipv6, 0x1002)] {
        let lab = LabAddresses::of(family);
        let ends = [(lab.dut_tunnel, lab.behind_dut), (lab.reference_tunnel, lab.behind_reference)];
        for sender in 0..2 {
            let ((from, near), (to, far)) = (ends[sender], ends[1 - sender]);
            let mut key = [0; 20];
            getrandom::fill(&mut key)?;
            let (key, spi) = (hex::encode(key), spi + 1 - sender);
            let id = format!("src {from} dst {to} proto esp mode tunnel");
            for (side, script) in scripts.iter_mut().enumerate() {
                *script += &format!(
                    "xfrm state add src {from} dst {to} proto esp spi {spi} mode tunnel aead rfc4106(gcm(aes)) 0x{key} 128\n"
                );
                for direction in if side == sender { &["out"][..] } else { &["in", "fwd"] } {
                    *script += &format!(
                        "xfrm policy add src {near} dst {far} dir {direction} tmpl {id}\n"
                    );
                }
            }
        }
    }
    Ok(scripts.map(|batch| format!("ip -batch - <<'END'\n{batch}END\n")))
}
