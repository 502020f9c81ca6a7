//! What the user told us of the tunnel, and the ceilings that follow from it.

use serde::Serialize;

use crate::measure::{Direction, OwnTunnel};
use crate::units::{Family, FrameMix, Mbps, Pps};
use crate::wire::esp::{Cipher, Encapsulation, Mode};
use crate::wire::wireguard;

/// The tunnel between the gateways, as far as it is known.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Tunnel {
    /// Without it, a result is compared with the ceiling of every known cipher.
    pub cipher: Option<Cipher>,
    /// Tunnel or transport mode.
    pub mode: Mode,
    /// The family of the outer header, if not that of the frames.
    pub family: Option<Family>,
    /// Whether ESP travels in UDP.
    pub udp_encapsulation: bool,
    /// The MTU of the link between the gateways.
    pub mtu: u16,
    /// The speed of that link, if not that of the tester's.
    pub link: Option<Mbps>,
    /// Whether it is WireGuard, and not ESP.
    #[serde(skip)]
    pub(crate) is_wireguard: bool,
}

impl Default for Tunnel {
    fn default() -> Self {
        Self {
            cipher: None,
            mode: Mode::Tunnel,
            family: None,
            udp_encapsulation: false,
            mtu: 1500,
            link: None,
            is_wireguard: false,
        }
    }
}

impl Tunnel {
    /// This tunnel, with all that the tester knows of it by being its far end.
    pub(crate) fn as_known(self, own: Option<OwnTunnel>) -> Self {
        let Some(OwnTunnel { encapsulation, speed, .. }) = own else { return self };
        let Encapsulation { cipher, mode, outer, udp, mtu, .. } = encapsulation;
        let link = self.link.into_iter().chain(speed).reduce(Mbps::min);
        Self {
            cipher: Some(cipher),
            mode,
            family: Some(outer),
            udp_encapsulation: udp,
            mtu,
            link,
            ..self
        }
    }

    /// How this tunnel would wrap packets of `inner` if it used `cipher`.
    pub(crate) fn encapsulation(&self, cipher: Cipher, inner: Family) -> Encapsulation {
        Encapsulation {
            cipher,
            mode: self.mode,
            inner,
            outer: self.family.unwrap_or(inner),
            udp: self.udp_encapsulation,
            mtu: self.mtu,
        }
    }
}

/// The frames of a test, and the links that they cross.
#[derive(Clone, Copy, Debug)]
pub struct Path<'a> {
    pub frames: &'a FrameMix,
    pub family: Family,
    /// The speed of the tester's link.
    pub link: Mbps,
    /// Whether frames carry a VLAN tag on that link.
    pub tagged: bool,
    pub tunnel: &'a Tunnel,
    /// Set if the tester is its far end.
    pub own: Option<OwnTunnel>,
}

impl Path<'_> {
    pub fn line_rate(&self) -> Pps {
        self.frames.line_rate_on(self.link, self.tagged)
    }

    /// The highest load that can be offered: in reverse, our own ESP must fit the tunnel's link.
    pub fn top_load(&self, direction: Direction) -> Pps {
        let sealed = self.own.filter(|_| direction != Direction::Forward);
        sealed.map_or(self.line_rate(), |own| {
            self.ceiling(own.encapsulation.cipher).min(self.line_rate())
        })
    }

    pub fn tunnel_link(&self) -> Mbps {
        self.tunnel.link.unwrap_or(self.link)
    }

    /// The VPN's name and the rate at which it fills the link between the gateways, if it is known.
    pub fn known_ceiling(&self) -> Option<(&'static str, Pps)> {
        let Tunnel { cipher, family, mtu, is_wireguard, .. } = *self.tunnel;
        let outer = family.unwrap_or(self.family);
        let of_wireguard = || wireguard::ceiling(self.frames, outer, mtu, self.tunnel_link());
        let of_cipher = cipher.map(|cipher| (cipher.name(), self.ceiling(cipher)));
        is_wireguard.then(|| ("WireGuard", of_wireguard())).or(of_cipher)
    }

    /// The rate at which `cipher` fills the link between the gateways.
    pub fn ceiling(&self, cipher: Cipher) -> Pps {
        let tagged = self.own.is_some_and(|own| own.tagged);
        self.tunnel.encapsulation(cipher, self.family).ceiling(
            self.frames,
            self.tunnel_link(),
            tagged,
        )
    }
}
