// The harness as an app, one flavour for each runtime. `mobilepack verify` does not need this project:
// it compiles the same sources with a JDK, and runs them without installing anything.
import org.jetbrains.kotlin.gradle.dsl.JvmTarget

plugins {
    id("com.android.application") version "8.13.0"
    kotlin("android") version "2.2.21"
}

val formats = listOf("onnx", "lite", "executorch", "litert")

android {
    namespace = "mobilepack.harness"
    compileSdk = 36

    defaultConfig {
        applicationId = "mobilepack.harness"
        minSdk = 24
        targetSdk = 36
        ndk { abiFilters += listOf("arm64-v8a", "x86_64") }
    }

    flavorDimensions += "runtime"
    productFlavors { formats.forEach { create(it) { dimension = "runtime" } } }

    // The code that bundles hand to apps.
    sourceSets["main"].java.srcDirs("src/runtime/kotlin", "src/android/kotlin")
}

kotlin {
    compilerOptions {
        jvmTarget = JvmTarget.JVM_1_8
        // A runtime may hold code from a later Kotlin, in parts that the engines do not call.
        freeCompilerArgs.add("-Xskip-metadata-version-check")
    }
}

dependencies {
    implementation("com.google.code.gson:gson:2.11.0")
    formats.forEach { "${it}Implementation"(providers.gradleProperty(it).get()) }
}
