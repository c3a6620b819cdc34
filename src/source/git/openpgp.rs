//! Checks `OpenPGP` signatures. The crate does the mathematics, and leaves it to its caller whether a key still counts.

use pgp::{
    composed::{Deserializable, DetachedSignature, SignedPublicKey, SignedPublicSubKey},
    crypto::hash::HashAlgorithm,
    packet::{Signature, SignatureType},
    types::{ExpirationDuration, KeyDetails, Tag, Timestamp},
};

use super::signers::{MISMATCH, UNREADABLE, unknown};

pub const ARMOR: &str = "-----BEGIN PGP PUBLIC KEY BLOCK-----";

/// Reads every block, since exports are often joined in one file.
pub fn armored(text: &str) -> Option<Vec<SignedPublicKey>> {
    let mut keys = Vec::new();
    for (start, _) in text.match_indices(ARMOR) {
        let (block, _) = SignedPublicKey::from_string_many(&text[start..]).ok()?;
        keys.extend(block.collect::<Result<Vec<_>, _>>().ok()?);
    }
    Some(keys)
}

pub fn binary(bytes: &[u8]) -> Option<Vec<SignedPublicKey>> {
    let keys: Result<Vec<_>, _> = SignedPublicKey::from_bytes_many(bytes).ok()?.collect();
    keys.ok().filter(|keys| !keys.is_empty())
}

/// The error goes on from "the commit".
pub fn check(keys: &[SignedPublicKey], signature: &[u8], content: &[u8]) -> Result<(), String> {
    let (DetachedSignature { signature }, _) =
        DetachedSignature::from_armor_single(signature).map_err(|_| UNREADABLE)?;
    if matches!(
        signature.hash_alg(),
        Some(HashAlgorithm::Md5 | HashAlgorithm::Sha1)
    ) {
        return Err("is signed with a broken hash, MD5 or SHA-1".to_owned());
    }
    let (mut is_known, mut validities) = (false, Vec::new());
    for key in keys {
        is_known |= names(&signature, &key.primary_key);
        if signature.verify(&key.primary_key, content).is_ok() {
            validities.push(validity(key));
        }
        for subkey in &key.public_subkeys {
            is_known |= names(&signature, &subkey.key);
            if signature.verify(&subkey.key, content).is_ok() {
                validities.push(validity(key).and(subkey_validity(key, subkey)));
            }
        }
    }
    // Among several exports of one key, a revocation wins over all, and a renewal over an expiry.
    match validities
        .into_iter()
        .min_by_key(|verdict| (*verdict != Err(REVOKED), verdict.is_err()))
    {
        Some(validity) => validity.map_err(|fault| format!("is signed with a key that {fault}")),
        None if is_known => Err(MISMATCH.to_owned()),
        None => {
            let issuers = signature.issuer_fingerprint().into_iter();
            let prints = issuers.map(|print| hex::encode_upper(print.as_bytes()));
            let ids = signature.issuer_key_id().into_iter().map(hex::encode_upper);
            Err(unknown(prints.chain(ids).next().unwrap_or_default()))
        }
    }
}

const REVOKED: &str = "is revoked";

fn names(signature: &Signature, key: &impl KeyDetails) -> bool {
    signature.issuer_fingerprint().contains(&&key.fingerprint())
        || signature.issuer_key_id().contains(&&key.legacy_key_id())
}

fn validity(key: &SignedPublicKey) -> Result<(), &'static str> {
    let (primary, details) = (&key.primary_key, &key.details);
    if !details.revocation_signatures.is_empty() {
        return Err(REVOKED);
    }
    let of_users = details.users.iter().flat_map(|user| {
        user.signatures.iter().filter(|signature| {
            signature.typ() != Some(SignatureType::CertRevocation)
                && signature
                    .verify_certification(primary, Tag::UserId, &user.id)
                    .is_ok()
        })
    });
    let direct_signatures = details.direct_signatures.iter();
    let direct = direct_signatures.filter(|signature| signature.verify_key(primary).is_ok());
    unexpired(
        primary,
        of_users.max_by_key(|signature| signature.created()),
    )?;
    unexpired(primary, direct.max_by_key(|signature| signature.created()))
}

fn subkey_validity(key: &SignedPublicKey, subkey: &SignedPublicSubKey) -> Result<(), &'static str> {
    let bindings = || subkey.signatures.iter();
    if bindings().any(|signature| signature.typ() == Some(SignatureType::SubkeyRevocation)) {
        return Err(REVOKED);
    }
    let newest = bindings().max_by_key(|signature| signature.created());
    if subkey.verify_bindings(&key.primary_key).is_err()
        || !newest.is_some_and(|signature| signature.key_flags().sign())
    {
        return Err("is not a signing key of its owner");
    }
    unexpired(&subkey.key, newest)
}

/// It goes by the clock, since the signer chooses a signature's date.
fn unexpired(key: &impl KeyDetails, binding: Option<&Signature>) -> Result<(), &'static str> {
    let age = Timestamp::now()
        .as_secs()
        .saturating_sub(key.created_at().as_secs());
    match binding
        .and_then(Signature::key_expiration_time)
        .and_then(ExpirationDuration::as_secs)
    {
        Some(lifetime) if (1..=age).contains(&lifetime) => Err("has expired"),
        _ => Ok(()),
    }
}
