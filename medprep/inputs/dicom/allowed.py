"""The attributes that `scrub` and `pseudonymise` let through. All others are dropped.

A list of what to keep, because PS3.15's list of what to remove keeps growing and omits hundreds of
text attributes. Nothing here is in its Table E.1-1, apart from `LINKING` and `DESCRIPTIVE`.
"""

LINKING = """
    PatientID StudyInstanceUID SeriesInstanceUID SOPInstanceUID FrameOfReferenceUID
    ReferencedSOPInstanceUID
""".split()  # noqa: SIM905
"""Labels join on these. `pseudonymise` replaces them."""

DESCRIPTIVE = ["SeriesDescription", "PatientSex", "PatientAge"]
"""`pseudonymise` drops the first, which is free text."""

_GROUPS = {
    "identity of the format": """
        TransferSyntaxUID SOPClassUID SpecificCharacterSet ImageType Modality ConversionType
        PresentationIntentType Manufacturer ManufacturerModelName SeriesNumber AcquisitionNumber
        InstanceNumber PatientIdentityRemoved BurnedInAnnotation RecognizableVisualFeatures
        LossyImageCompression LossyImageCompressionRatio LossyImageCompressionMethod
        QualityControlImage""",
    "pixels": """
        SamplesPerPixel PhotometricInterpretation PlanarConfiguration NumberOfFrames Rows Columns
        BitsAllocated BitsStored HighBit PixelRepresentation SmallestImagePixelValue
        LargestImagePixelValue PixelPaddingValue PixelPaddingRangeLimit FloatPixelPaddingValue
        DoubleFloatPixelPaddingValue RedPaletteColorLookupTableDescriptor
        GreenPaletteColorLookupTableDescriptor BluePaletteColorLookupTableDescriptor""",
    "intensity": """
        RescaleIntercept RescaleSlope RescaleType WindowCenter WindowWidth VOILUTFunction
        PresentationLUTShape PixelIntensityRelationship PixelIntensityRelationshipSign
        ModalityLUTSequence VOILUTSequence LUTDescriptor DoseGridScaling DoseUnits
        RealWorldValueMappingSequence RealWorldValueSlope RealWorldValueIntercept
        RealWorldValueFirstValueMapped RealWorldValueLastValueMapped""",
    "geometry": """
        ImagePositionPatient ImageOrientationPatient PixelSpacing ImagerPixelSpacing
        NominalScannedPixelSpacing PixelAspectRatio PixelSpacingCalibrationType SliceThickness
        SpacingBetweenSlices SliceLocation GridFrameOffsetVector PatientPosition PatientOrientation
        Laterality ImageLaterality FrameLaterality ViewPosition BodyPartExamined
        ImagesInAcquisition ImagePlanePixelSpacing DetectorInformationSequence SliceVector
        FramePixelDataPropertiesSequence""",
    "CT": """
        KVP XRayTubeCurrent Exposure ExposureTime ExposureInuAs GantryDetectorTilt TableHeight
        RotationDirection RevolutionTime SingleCollimationWidth TotalCollimationWidth TableSpeed
        TableFeedPerRotation SpiralPitchFactor ConvolutionKernel FilterType FocalSpots
        GeneratorPower DataCollectionDiameter ReconstructionDiameter DistanceSourceToDetector
        DistanceSourceToPatient ScanOptions CTDIvol ExposureModulationType ContrastBolusVolume
        ContrastBolusIngredient ContrastBolusIngredientConcentration""",
    "MR": """
        ScanningSequence SequenceVariant MRAcquisitionType AngioFlag RepetitionTime EchoTime
        InversionTime NumberOfAverages ImagingFrequency ImagedNucleus EchoNumbers
        MagneticFieldStrength NumberOfPhaseEncodingSteps EchoTrainLength PercentSampling
        PercentPhaseFieldOfView PixelBandwidth AcquisitionMatrix InPlanePhaseEncodingDirection
        FlipAngle SAR TriggerTime CardiacNumberOfImages TemporalPositionIdentifier
        NumberOfTemporalPositions DiffusionBValue DiffusionGradientOrientation
        DiffusionDirectionality EffectiveEchoTime""",
    "radiography and mammography": """
        DetectorType FieldOfViewShape FieldOfViewDimensions FieldOfViewRotation
        FieldOfViewHorizontalFlip Grid AnodeTargetMaterial FilterMaterial BodyPartThickness
        CompressionForce BreastImplantPresent PositionerType PositionerPrimaryAngle
        PositionerSecondaryAngle EstimatedRadiographicMagnificationFactor RelativeXRayExposure
        ExposureIndex TargetExposureIndex DeviationIndex ExposureControlMode Sensitivity""",
    "PET": """
        Units SUVType DecayCorrection DecayFactor CorrectedImage ActualFrameDuration
        FrameReferenceTime NumberOfSlices ImageIndex RadiopharmaceuticalInformationSequence
        RadionuclideTotalDose RadionuclideHalfLife RadionuclidePositronFraction""",
    "ultrasound and cine": """
        FrameTime FrameTimeVector CineRate RecommendedDisplayFrameRate FrameIncrementPointer
        SequenceOfUltrasoundRegions RegionSpatialFormat RegionDataType RegionLocationMinX0
        RegionLocationMinY0 RegionLocationMaxX1 RegionLocationMaxY1 PhysicalUnitsXDirection
        PhysicalUnitsYDirection PhysicalDeltaX PhysicalDeltaY""",
    "enhanced files and segmentations": """
        SharedFunctionalGroupsSequence PerFrameFunctionalGroupsSequence PixelMeasuresSequence
        PlanePositionSequence PlaneOrientationSequence PixelValueTransformationSequence
        FrameVOILUTSequence FrameContentSequence FrameAnatomySequence InStackPositionNumber
        TemporalPositionIndex DimensionIndexValues FrameAcquisitionNumber FrameType
        CTImageFrameTypeSequence CTExposureSequence CTXRayDetailsSequence CTReconstructionSequence
        MRImageFrameTypeSequence MREchoSequence MRTimingAndRelatedParametersSequence
        MRDiffusionSequence DiffusionGradientDirectionSequence SegmentationType
        SegmentationFractionalType MaximumFractionalValue SegmentIdentificationSequence
        ReferencedSegmentNumber ReferencedSeriesSequence ReferencedInstanceSequence
        ReferencedSOPClassUID""",
}
TECHNICAL = " ".join(_GROUPS.values()).split()
