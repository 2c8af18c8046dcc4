//! The columns of the metadata tables: ECMA-335, II.22, and those that portable PDBs add.
//!
//! A column's width depends on the sizes of other tables, so reaching one table takes all before it.

use Column::{Blob, Guid, Index, Text, U16, U32};

pub(super) const TYPE: u8 = 0x02;
pub(super) const METHOD_LIST: u8 = 0x05;
pub(super) const METHOD: u8 = 0x06;
pub(super) const NESTED: u8 = 0x29;
pub(super) const PARAMETER: u8 = 0x2a;
pub(super) const DOCUMENT: u8 = 0x30;
pub(super) const METHOD_LINES: u8 = 0x31;

#[derive(Clone, Copy)]
pub(super) enum Column {
    U16,
    U32,
    Text,
    Guid,
    Blob,
    /// A row in one of these tables. Its lowest bits say which.
    Index(&'static [u8]),
}

/// A tag that stands for no table.
const UNUSED: u8 = 0x3f;

const ANY_TYPE: Column = Index(&[0x02, 0x01, 0x1b]);
const ANY_METHOD: Column = Index(&[0x06, 0x0a]);
const IMPLEMENTATION: Column = Index(&[0x26, 0x23, 0x27]);
const HAS_ATTRIBUTE: Column = Index(&[
    0x06, 0x04, 0x01, 0x02, 0x08, 0x09, 0x0a, 0x00, 0x0e, 0x17, 0x14, 0x11, 0x1a, 0x1b, 0x20, 0x23,
    0x26, 0x27, 0x28, 0x2a, 0x2c, 0x2b,
]);

/// `None` for a table that no reader has to get past.
#[rustfmt::skip]
pub(super) fn columns(table: u8) -> Option<&'static [Column]> {
    Some(match table {
        0x00 => &[U16, Text, Guid, Guid, Guid],                                // Module
        0x01 => &[Index(&[0x00, 0x1a, 0x23, 0x01]), Text, Text],               // TypeRef
        TYPE => &[U32, Text, Text, ANY_TYPE, Index(&[0x04]), Index(&[METHOD])],
        0x03 => &[Index(&[0x04])],                                             // FieldPtr
        0x04 | 0x17 => &[U16, Text, Blob],                                     // Field, Property
        METHOD_LIST => &[Index(&[METHOD])],
        METHOD => &[U32, U16, U16, Text, Blob, Index(&[0x08])],
        0x07 => &[Index(&[0x08])],                                             // ParamPtr
        0x08 => &[U16, U16, Text],                                             // Param
        0x09 => &[Index(&[TYPE]), ANY_TYPE],                                   // InterfaceImpl
        0x0a => &[Index(&[TYPE, 0x01, 0x1a, METHOD, 0x1b]), Text, Blob],       // MemberRef
        0x0b => &[U16, Index(&[0x04, 0x08, 0x17]), Blob],                      // Constant
        0x0c => &[HAS_ATTRIBUTE, Index(&[UNUSED, UNUSED, METHOD, 0x0a, UNUSED]), Blob],
        0x0d => &[Index(&[0x04, 0x08]), Blob],                                 // FieldMarshal
        0x0e => &[U16, Index(&[TYPE, METHOD, 0x20]), Blob],                    // DeclSecurity
        0x0f => &[U16, U32, Index(&[TYPE])],                                   // ClassLayout
        0x10 | 0x1d => &[U32, Index(&[0x04])],                                 // FieldLayout, FieldRVA
        0x11 | 0x1b => &[Blob],                                                // StandAloneSig, TypeSpec
        0x12 => &[Index(&[TYPE]), Index(&[0x14])],                             // EventMap
        0x13 => &[Index(&[0x14])],                                             // EventPtr
        0x14 => &[U16, Text, ANY_TYPE],                                        // Event
        0x15 => &[Index(&[TYPE]), Index(&[0x17])],                             // PropertyMap
        0x16 => &[Index(&[0x17])],                                             // PropertyPtr
        0x18 => &[U16, Index(&[METHOD]), Index(&[0x14, 0x17])],                // MethodSemantics
        0x19 => &[Index(&[TYPE]), ANY_METHOD, ANY_METHOD],                     // MethodImpl
        0x1a => &[Text],                                                       // ModuleRef
        0x1c => &[U16, Index(&[0x04, METHOD]), Text, Index(&[0x1a])],          // ImplMap
        0x1e => &[U32, U32],                                                   // EncLog
        0x1f => &[U32],                                                        // EncMap
        0x20 => &[U32, U32, U32, U32, Blob, Text, Text],                       // Assembly
        0x23 => &[U32, U32, U32, Blob, Text, Text, Blob],                      // AssemblyRef
        0x26 => &[U32, Text, Blob],                                            // File
        0x27 => &[U32, U32, Text, Text, IMPLEMENTATION],                       // ExportedType
        0x28 => &[U32, U32, Text, IMPLEMENTATION],                             // ManifestResource
        NESTED => &[Index(&[TYPE]), Index(&[TYPE])],
        PARAMETER => &[U16, U16, Index(&[TYPE, METHOD]), Text],
        DOCUMENT => &[Blob, Guid, Blob, Guid],
        METHOD_LINES => &[Index(&[DOCUMENT]), Blob],
        _ => return None,
    })
}
