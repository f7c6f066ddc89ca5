//! What the name of a field or column beside a key means. Letter case and punctuation do not count.

use std::collections::HashMap;
use std::sync::LazyLock;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    Name,
    Login,
    Email,
    FullName,
    Groups,
    Keys,
    /// Keys that are to be taken away.
    RemovedKeys,
    /// A file, a URL or a service from which keys are fetched.
    KeysElsewhere,
    Title,
    State,
    /// A flag, and the value of it that ends access.
    EndsIf(bool),
    Start,
    Expiry,
    Options,
    Shell,
    /// It may limit a key to some hosts.
    Hosts,
    /// It may limit a key in another way.
    Limit,
    Harmless,
    Unknown,
}

use Meaning::*;

#[rustfmt::skip]
const NAMES: &[(Meaning, &str)] = &[
    (Name, "name person"),
    (Login, "login loginname username user userlogin account accountname remoteuser samaccountname
        unixuser unixname unixlogin unixaccount unixusername linuxuser sshuser"),
    (Email, "email mail emailaddress mailaddress workemail primaryemail userprincipalname upn"),
    (FullName, "fullname displayname realname employee employeename"),
    (Groups, "groups group memberof teams team membership memberships groupnames othergroups
        optionalgroups extragroups additionalgroups secondarygroups"),
    (Keys, "key keys sshkey sshkeys authorizedkey authorizedkeys sshauthorizedkey sshauthorizedkeys
        pubkey pubkeys publickey publickeys sshpub sshpubkey sshpubkeys sshpublickey sshpublickeys
        publicsshkey publicsshkeys sshauthkeys sshauth sshauthfile activekeys ipasshpubkey nssshpublickey
        altsecurityidentities"),
    (KeysElsewhere, "sshimportid sshauthorizedkeyslocal sshauthsources sshauthpillar keyfile keyfiles
        keyurl sshkeyurl"),
    (Title, "title comment"),
    (State, "state ensure status usagetype"),
    (EndsIf(true), "absent inactive sshredirectuser leaver left"),
    (EndsIf(false), "present shouldexist verified"),
    (Start, "start starts startdate startsat validfrom notbefore pwdstarttime hiredate"),
    (Expiry, "expire expires expiry expiration expiresat expireson expireat expiredate expirydate
        expirationdate accountexpires accountexpiry accountexpirationdate shadowexpire pwdendtime
        krbprincipalexpiration sambakickofftime until validuntil validto validthrough accessuntil
        notafter end ends enddate endsat contractend lastday leavingdate terminationdate"),
    (Options, "options keyoptions sshoptions sshkeyoptions sshauthoptions authorizedkeyoptions"),
    (Shell, "shell loginshell"),
    (Limit, "path config"),
    // People's details, and the rest of what configuration tools set on an account.
    (Harmless, "id no url uid userid gid gecos description note notes comments remarks firstname lastname
        givenname surname jobtitle department manager phone mobile company location created createdat
        updatedat lastused lastusedat addedby readonly fingerprint type keytype enc sshkeytype
        home homedir homemode createhome managehome movehome nocreatehome primarygroup nousergroup
        creategroups append system nonunique skeleton umask password passwd hashedpasswd passwordhash
        plaintextpasswd lockpasswd passwordlock updatepassword enforcepassword hashpassword
        emptypassword passwordmaxage sudo sudouser sudorules doas nologinit selinuxuser seuser
        generatesshkey sshkeybits sshkeycomment exclusive managedir purgesshkeys remove force purge
        allowgidchange allowuidchange"),
    // LDAP's common schemas, FreeIPA and Active Directory. A password's expiry stops no key.
    (Harmless, "dn cn sn o ou l st c co objectclass structuralobjectclass changetype initials uidnumber
        gidnumber homedirectory unixhomedirectory userpassword telephonenumber employeenumber
        departmentnumber street postalcode jpegphoto thumbnailphoto mailhost usercertificate
        entryuuid entrycsn entrydn creatorsname createtimestamp modifiersname modifytimestamp
        shadowlastchange shadowmin shadowmax shadowwarning shadowinactive shadowflag pwdchangedtime
        pwdhistory pwdfailuretime passwordexpirationtime ipauniqueid ipantsecurityidentifier
        mepmanagedentry nsuniqueid krbprincipalname krbcanonicalname krbprincipalkey krbextradata
        krblastpwdchange krbpasswordexpiration krblastsuccessfulauth krblastfailedauth
        krbloginfailedcount krblastadminunlock krbticketflags distinguishedname instancetype
        whencreated whenchanged usncreated usnchanged objectguid objectsid objectcategory codepage
        countrycode badpwdcount badpasswordtime lastlogon lastlogoff lastlogontimestamp logoncount
        pwdlastset primarygroupid samaccounttype admincount dscorepropagationdata proxyaddresses"),
];

/// Words that say that someone or something is gone.
const GONE: &str = "absent alumni archived banned blocked deactivated delete deleted denied departed disable
    disabled ex expired former inactive leaver leavers left lock locked offboarded old remove removed resigned
    retired revoke revoked suspended terminated";
const HOSTS: &str = "host node server machine cluster environment workstation target datacenter";
const LIMITS: &str = "absent access activ after allow archiv before chroot command condition delet denied deny disab
    enab end expir former from jail leav limit lock logonhours only option permit principal remov restrict retire
    revok service sftp source state status suspend tag terminat ttl tunnel until valid when";

/// The name's letters, in lower case.
pub fn fold(name: &str) -> String {
    name.chars().filter(|c| c.is_alphabetic()).flat_map(char::to_lowercase).collect()
}

fn has_part(folded: &str, parts: &str) -> bool {
    parts.split_whitespace().any(|part| folded.contains(part))
}

pub fn words(name: &str) -> impl Iterator<Item = String> {
    name.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).map(str::to_lowercase)
}

/// Whether this name of a list, or this state, says that people or keys are gone.
pub fn says_gone(name: &str) -> bool {
    // A long word may have another joined to it, as in `revokedusers`.
    let is_it = |word: &str, gone: &str| word == gone || gone.len() > 5 && word.starts_with(gone);
    words(name).any(|word| GONE.split_whitespace().any(|gone| is_it(&word, gone)))
}

/// The meaning of a name that is known as a whole.
pub fn known_meaning(name: &str) -> Option<Meaning> {
    static KNOWN: LazyLock<HashMap<&str, Meaning>> = LazyLock::new(|| {
        NAMES
            .iter()
            .flat_map(|(meaning, names)| names.split_whitespace().map(|name| (name, *meaning)))
            .collect()
    });
    // A column may have a remark in brackets, such as its format.
    let (name, remark) = name.split_once('(').unwrap_or((name, ""));
    KNOWN.get(&*fold(name)).copied().filter(|_| !says_gone(remark))
}

pub fn meaning(name: &str) -> Meaning {
    if let Some(meaning) = known_meaning(name) {
        return meaning;
    }
    let folded = fold(name);
    let ends_with = |parts: &str| parts.split(' ').any(|part| folded.ends_with(part));
    let is_negated = has_part(&folded, "unlock unblock undelet unexpir unsuspend")
        || ["not", "non"]
            .iter()
            .any(|word| folded.starts_with(word) || words(name).any(|own| own == *word));
    match () {
        () if has_part(&folded, "key auth") && says_gone(name) => RemovedKeys,
        () if is_negated && has_part(&folded, LIMITS) => Limit,
        () if ends_with(
            "disabled locked lock blocked deleted removed revoked suspended expired inactive deactivated",
        ) =>
        {
            EndsIf(true)
        }
        () if ends_with("enabled active") => EndsIf(false),
        () if ends_with("status") => State,
        () if has_part(&folded, HOSTS) => Hosts,
        () if has_part(&folded, LIMITS) || says_gone(name) => Limit,
        () => Unknown,
    }
}

pub fn flag(text: &str) -> Option<bool> {
    match &*text.trim().to_lowercase() {
        "true" | "yes" | "y" | "on" | "1" | "x" => Some(true),
        "false" | "no" | "n" | "off" | "0" => Some(false),
        _ => None,
    }
}
