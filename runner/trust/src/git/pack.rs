//! Reads a pack by position. gitoxide maps packs into memory by their paths, and a zone could cut a mapped file short.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use flate2::bufread::ZlibDecoder;
use gix_hash::ObjectId;
use gix_object::Kind;

/// The largest object that is read.
pub(super) const OBJECT_LIMIT: u64 = 256 << 20;
const INDEX_HEADER: [u8; 8] = *b"\xfftOc\0\0\0\x02";
const NAMES_START: u64 = 8 + 256 * 4;

pub(super) enum Stored {
    Whole(Kind),
    DeltaAt(u64),
    DeltaOf(ObjectId),
}

pub(super) fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it is damaged, or larger than 256 MiB")
}

fn bytes_at<const N: usize>(file: &File, at: u64) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, at).map(|()| bytes)
}

/// Where the pack of this `.idx` file has the object.
pub(super) fn find(index: &File, id: &ObjectId) -> io::Result<Option<u64>> {
    if bytes_at(index, 0)? != INDEX_HEADER {
        return Err(damaged());
    }
    let number = |at| bytes_at(index, at).map(|bytes| u64::from(u32::from_be_bytes(bytes)));
    let first = u64::from(id.as_bytes()[0]);
    let (mut low, mut high) = (if first == 0 { 0 } else { number(4 + first * 4)? }, number(8 + first * 4)?);
    while low < high {
        let middle = low.midpoint(high);
        match bytes_at::<20>(index, NAMES_START + middle * 20)?[..].cmp(id.as_bytes()) {
            std::cmp::Ordering::Less => low = middle + 1,
            std::cmp::Ordering::Greater => high = middle,
            std::cmp::Ordering::Equal => {
                let count = number(NAMES_START - 4)?;
                let offset = number(NAMES_START + count * 24 + middle * 4)?;
                return match offset.checked_sub(1 << 31) {
                    Some(far) => bytes_at(index, NAMES_START + count * 28 + far * 8).map(u64::from_be_bytes).map(Some),
                    None => Ok(Some(offset)),
                };
            }
        }
    }
    Ok(None)
}

fn byte(from: &mut impl Read) -> io::Result<u8> {
    let mut byte = [0];
    from.read_exact(&mut byte).map(|()| byte[0])
}

/// Seven bits a byte, the lowest first.
fn varint(from: &mut impl Read) -> io::Result<u64> {
    let mut value = 0;
    for shift in (0..56).step_by(7) {
        let next = byte(from)?;
        value |= u64::from(next & 0x7f) << shift;
        if next < 0x80 {
            return Ok(value);
        }
    }
    Err(damaged())
}

pub(super) fn entry(mut pack: &File, at: u64) -> io::Result<(Stored, Vec<u8>)> {
    pack.seek(SeekFrom::Start(at))?;
    let from = &mut BufReader::with_capacity(4096, pack);
    let first = byte(from)?;
    let size = u64::from(first & 0xf) | if first < 0x80 { 0 } else { varint(from)? << 4 };
    let stored = match first >> 4 & 7 {
        _ if size > OBJECT_LIMIT => return Err(damaged()),
        kind @ 1..=4 => Stored::Whole([Kind::Commit, Kind::Tree, Kind::Blob, Kind::Tag][usize::from(kind) - 1]),
        6 => {
            let mut next = byte(from)?;
            let mut distance = u64::from(next & 0x7f);
            while next >= 0x80 && distance < 1 << 50 {
                next = byte(from)?;
                distance = (distance + 1) << 7 | u64::from(next & 0x7f);
            }
            Stored::DeltaAt(at.checked_sub(distance).ok_or_else(damaged)?)
        }
        7 => {
            let mut id = [0; 20];
            from.read_exact(&mut id)?;
            Stored::DeltaOf(id.into())
        }
        _ => return Err(damaged()),
    };
    let mut data = Vec::new();
    ZlibDecoder::new(from).take(size).read_to_end(&mut data)?;
    Ok((stored, data))
}

pub(super) fn patched(base: &[u8], mut delta: &[u8]) -> io::Result<Vec<u8>> {
    let (_, size) = (varint(&mut delta)?, varint(&mut delta)?);
    let mut result = Vec::new();
    while let Ok(step) = byte(&mut delta) {
        let part = if step < 0x80 {
            delta.split_off(..usize::from(step))
        } else {
            // Each further bit says that one byte of the start or of the length follows.
            let mut fields = [0; 8];
            for (bit, field) in fields.iter_mut().enumerate().take(7) {
                *field = if step >> bit & 1 == 1 { byte(&mut delta)? } else { 0 };
            }
            let both = u64::from_le_bytes(fields);
            let (start, length) = (both as u32 as usize, (both >> 32) as usize);
            base.get(start..start + if length == 0 { 0x10000 } else { length })
        };
        result.extend(
            part.filter(|part| (result.len() + part.len()) as u64 <= size.min(OBJECT_LIMIT)).ok_or_else(damaged)?,
        );
    }
    Ok(result)
}
